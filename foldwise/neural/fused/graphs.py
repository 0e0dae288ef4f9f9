"""Capture and replay of CUDA graphs whose inputs are arrays on the host.

A recent GPU finishes a small batch's kernels sooner than Python can launch them. A graph launches all of them in one
call but fixes their shapes and addresses, so each batch is copied into its graph's static buffer.
"""

import gc
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor

from foldwise.core.arrays import Arrays
from foldwise.core.errors import UserError
from foldwise.neural.batch_shape import round_up

# Vectorized loads need aligned addresses.
ALIGNMENT_BYTES = 16

# cuBLAS keeps a workspace per stream, so streams are reused. Destroying a graph can free that workspace, so no two
# live caches share one.
_idle_streams: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


class StaticInputs:
    """Device tensors at fixed addresses, filled by one asynchronous copy."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self.byte_ranges = {}
        start = 0
        for name, array in arrays.items():
            self.byte_ranges[name] = slice(start, start + array.nbytes)
            start += round_up(array.nbytes, ALIGNMENT_BYTES)
        self.buffer = torch.empty(start, dtype=torch.uint8, device=device)
        self.tensors = {
            name: self.buffer[self.byte_ranges[name]].view(torch.from_numpy(array).dtype).view(array.shape)
            for name, array in arrays.items()
        }

    def fill(self, arrays: Arrays) -> None:
        # PyTorch reuses a pinned block only after the copy from it has finished.
        staging = torch.empty(len(self.buffer), dtype=torch.uint8, pin_memory=self.buffer.is_cuda)
        staging_bytes = staging.numpy()
        for name, array in arrays.items():
            staging_bytes[self.byte_ranges[name]] = array.ravel().view("uint8")
        self.buffer.copy_(staging, non_blocking=True)


class GraphCache:
    """One graph per key, all in one memory pool. On a CPU the function runs eagerly on the same static inputs.

    The pool is smallest if the first call is the largest, because later graphs then split its blocks.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.inputs: dict[Hashable, StaticInputs] = {}
        self.graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        if device.type == "cuda":
            idle_streams = _idle_streams[device]
            self.stream = idle_streams.pop() if idle_streams else torch.cuda.Stream(device)
            weakref.finalize(self, idle_streams.append, self.stream)

    def run(self, key: Hashable, arrays: Arrays, function: Callable[[dict[str, Tensor]], None]) -> None:
        """Call `function` on `arrays`. Calls with an equal `key` must have equal shapes and launch equal kernels."""
        if key not in self.inputs:
            self.inputs[key] = StaticInputs(arrays, self.device)
        self.inputs[key].fill(arrays)
        call = partial(function, self.inputs[key].tensors)
        if self.device.type != "cuda":
            call()
        elif not self.graphs:
            # An eager call compiles the kernels and creates cuBLAS's handles, which a capture must not do.
            with self._use_capture_stream():
                call()
            torch.cuda.empty_cache()
            self.graphs[key] = self._capture(call)
        else:
            if key not in self.graphs:
                self.graphs[key] = self._capture(call)
            self.graphs[key].replay()

    def clear(self) -> None:
        self.graphs.clear()
        self.inputs.clear()

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        """Stay in order with the current stream: starting a capture resets the RNG offset that replays read."""
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, call: Callable[[], None]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        pool = next(iter(self.graphs.values())).pool() if self.graphs else None
        was_gc_enabled = gc.isenabled()
        # `torch.cuda.graph` would also synchronize and empty the allocator's cache for each capture.
        with self._use_capture_stream():
            # NCCL's threads keep calling CUDA during a capture.
            graph.capture_begin(pool, capture_error_mode="thread_local")
            gc.disable()  # Destroying another graph would invalidate this capture.
            try:
                with ExitStack() as cleanup:
                    cleanup.callback(graph.capture_end)
                    call()
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                # PyTorch's generator and allocator can be unusable after a failed capture, so there is no fallback.
                cause = error.__context__ or error
                raise UserError(
                    f"CUDA graph capture failed ({cause}). Set FOLDWISE_CUDA_GRAPHS=0 and rerun."
                ) from error
            finally:
                if was_gc_enabled:
                    gc.enable()
        return graph
