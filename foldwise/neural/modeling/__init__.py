"""Encoders, pooling and prediction heads."""
