"""Task kinds, metrics and decision thresholds. Imports no torch."""
