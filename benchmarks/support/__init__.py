"""Workloads and timing utilities of the benchmarks."""
