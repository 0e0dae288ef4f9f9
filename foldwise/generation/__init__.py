"""Asking a language model for unlabelled text."""
