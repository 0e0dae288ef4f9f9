"""Triton kernels with their autograd functions. Importing one of these modules requires Triton."""

import os

# Triton 3.9 warns unless this is set, because 3.10 stops fusing multiplications with additions by default.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
