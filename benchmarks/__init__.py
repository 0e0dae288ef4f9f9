"""Benchmarks of foldwise against baseline implementations. Run one with `python -m benchmarks.NAME`."""
