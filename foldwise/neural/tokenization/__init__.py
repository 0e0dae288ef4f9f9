"""Conversion of rows into token sequences with spans. Imports no torch."""
