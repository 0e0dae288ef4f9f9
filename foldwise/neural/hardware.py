"""Device selection, mixed precision and token budgets. They are resolved at run time, so plans are portable."""

import ctypes
import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import numpy as np
import torch

from foldwise.config.training import EncodingConfig
from foldwise.core import distributed
from foldwise.core.arrays import Arrays
from foldwise.core.command import is_command
from foldwise.core.environment import read_env_flag
from foldwise.core.errors import UserError
from foldwise.core.model_cache import is_host_memory_mostly_free

logger = logging.getLogger(__name__)

DTYPES = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# A CPU is fastest on batches that stay in its cache.
CPU_TOKEN_BUDGET = 2048
GPU_TOKEN_BUDGET = 8192
# Inference keeps no activations, and Python launches its kernels one by one.
GPU_INFERENCE_TOKEN_BUDGET = 32768
# Below this token budget, the next attempt takes one sequence per micro-batch.
MIN_BUDGET_TO_HALVE = 128
# M_TRIM_THRESHOLD, M_TOP_PAD (the size of a thread's heap, which is then never released) and M_MMAP_MAX.
MALLOC_OPTIONS = {-1: 2**31 - 1, -2: 2**26, -4: 0}

_selected_device: ContextVar[torch.device | None] = ContextVar("selected_device", default=None)


def get_device() -> torch.device:
    """Return the device of `use_device`, or else the current CUDA device, or else the CPU. Apple's MPS is not used."""
    if device := _selected_device.get():
        return device
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


@contextmanager
def use_device(device: torch.device | str | None) -> Iterator[None]:
    """Select `device` in this block, for this thread only. None keeps the result of `get_device`."""
    selected = torch.device(device) if device else get_device()
    token = _selected_device.set(selected)
    try:
        # Triton launches its kernels on the thread's current CUDA device.
        with torch.cuda.device(selected) if selected.type == "cuda" else nullcontext():
            yield
    finally:
        _selected_device.reset(token)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy `array` to `device`, without waiting for the kernels that a GPU has queued."""
    tensor = torch.as_tensor(array)
    # PyTorch keeps a pinned block until the copy from it has finished.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def send_arrays(arrays: Arrays, device: torch.device) -> dict[str, torch.Tensor]:
    return {name: to_device(array, device) for name, array in arrays.items()}


@cache
def configure_malloc() -> None:
    """In a command, stop glibc from releasing large blocks, whose pages each step would then fault in again."""
    if is_command() and get_device().type == "cpu" and platform.libc_ver()[0] == "glibc":
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def is_memory_mostly_free() -> bool:
    if get_device().type == "cpu":
        return is_host_memory_mostly_free()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    return free_bytes + torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > total_bytes / 2


def get_token_budget(encoding_config: EncodingConfig, gpu_default: int = GPU_TOKEN_BUDGET) -> int:
    return encoding_config.token_budget or (CPU_TOKEN_BUDGET if get_device().type == "cpu" else gpu_default)


class TokenBudget:
    """The maximum number of tokens per micro-batch. Results do not depend on it."""

    def __init__(self, encoding_config: EncodingConfig, gpu_default: int = GPU_TOKEN_BUDGET) -> None:
        self.max_tokens = get_token_budget(encoding_config, gpu_default)
        configure_malloc()

    def run_with_oom_retry[Result](self, function: Callable[[int], Result]) -> Result:
        """Call `function` with the budget, and halve the budget each time the device runs out of memory."""
        while True:
            try:
                return function(self.max_tokens)
            except torch.OutOfMemoryError:
                # Sharded processes cannot retry alone, because each layer is a collective operation.
                if self.max_tokens == 1 or distributed.is_sharding_enabled():
                    raise
            # Outside the handler, whose traceback holds the failed attempt's tensors.
            self.max_tokens = self.max_tokens // 2 if self.max_tokens >= MIN_BUDGET_TO_HALVE else 1
            logger.warning(f"Out of memory. Retrying with token_budget={self.max_tokens}.")


def get_mixed_precision(encoding_config: EncodingConfig) -> str:
    """Return the training precision under accelerate's name for it: "no", "bf16" or "fp16"."""
    if encoding_config.precision == "fp16" and get_device().type == "cpu":
        raise UserError("params.yaml: precision: fp16 needs a GPU, and none is visible. Set precision: auto.")
    if encoding_config.precision == "auto":
        return detect_native_precision()
    return "no" if encoding_config.precision == "fp32" else encoding_config.precision


def are_fused_kernels_enabled() -> bool:
    return read_env_flag("FOLDWISE_FUSED_KERNELS", default=True) and get_device().type == "cuda"


def are_cuda_graphs_enabled() -> bool:
    return read_env_flag("FOLDWISE_CUDA_GRAPHS", default=True)


def resolve_precision[Config: EncodingConfig](training_config: Config) -> Config:
    """Replace `auto` with fp16 if this device trains in it, which records that the model can predict in fp16."""
    if get_mixed_precision(training_config) == "fp16":
        return training_config.model_copy(update={"precision": "fp16"})
    return training_config


def get_inference_dtype(encoding_config: EncodingConfig) -> torch.dtype:
    """Map any half precision to this device's native one, since a model may have been trained on another device."""
    native = detect_native_precision()
    # Weights that were trained in a wider range can overflow fp16.
    needs_fp32 = encoding_config.precision == "fp32" or (native == "fp16" and encoding_config.precision != "fp16")
    return DTYPES["no" if needs_fp32 else native]


def autocast(encoding_config: EncodingConfig) -> torch.autocast:
    """Return the autocast context for inference. In training, `get_mixed_precision` gives the precision."""
    dtype = get_inference_dtype(encoding_config)
    return torch.autocast(get_device().type, dtype, enabled=dtype != torch.float32)


def detect_native_precision() -> str:
    """Return the best precision with hardware support. Emulated bf16 can be a hundred times slower than fp32."""
    match get_device().type:
        case "cuda":
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        # The torch of an older Kaggle image has no get_capabilities.
        case "cpu" if hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("avx512_bf16"):
            return "bf16"
    return "no"
