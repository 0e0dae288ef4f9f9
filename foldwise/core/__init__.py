"""Errors, paths, files, logging and the tables that stages exchange."""
