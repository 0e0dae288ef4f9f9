"""Encoder layers on packed (unpadded) sequences for a CPU."""
