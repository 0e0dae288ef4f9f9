"""The GPU path: packed sequences through Triton kernels, with each forward and backward pass as one CUDA graph.

Only `selection` and `graphs` can be imported without Triton.
"""
