"""Validation of a predictor's device and memory budget."""

import re
from numbers import Real

from foldwise.core.errors import UserError
from foldwise.core.model_cache import ModelCache

DEVICE_PATTERN = re.compile(r"cpu|cuda(?::(?P<index>[0-9]+))?")


def create_model_cache(device: str | None, memory_budget: float | None) -> ModelCache:
    """Return an empty cache for the arguments of `Predictor.load`, or raise `UserError` if one is invalid."""
    is_number = isinstance(memory_budget, Real) and not isinstance(memory_budget, bool)
    if memory_budget is not None and not (is_number and memory_budget >= 0):
        raise UserError(
            f"memory_budget must be a number of bytes that is at least 0, got {memory_budget!r}. "
            "For 2 GiB, pass 2 * 2**30."
        )
    return ModelCache(None if device is None else _resolve_device(str(device)), memory_budget)


def _resolve_device(name: str) -> str:
    """Return "cpu" or "cuda:N". The index is fixed here, because the current CUDA device is thread-local."""
    match = DEVICE_PATTERN.fullmatch(name)
    if not match:
        raise UserError(f"device must be 'cpu', 'cuda' or 'cuda:N', such as 'cuda:1', got {name!r}.")
    if name == "cpu":
        return name
    try:
        import torch  # A model without a neural network, or with a graph, needs no torch on a CPU.
    except ImportError:
        raise UserError(f"device {name!r} needs torch, which is not installed. Install it, or use 'cpu'.") from None
    if not torch.cuda.is_available():
        raise UserError(
            f"device {name!r} is not available: torch {torch.__version__} finds no GPU. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or use 'cpu'."
        )
    index = int(match["index"] or torch.cuda.current_device())
    gpu_count = torch.cuda.device_count()
    if index >= gpu_count:
        raise UserError(f"device {name!r} is not available: the GPU index must be below {gpu_count}, got {index}.")
    return f"cuda:{index}"
