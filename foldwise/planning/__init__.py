"""Validation of `params.yaml`, and its division into one plan per stage."""
