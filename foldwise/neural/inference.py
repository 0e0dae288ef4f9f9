"""Batched inference: the one prediction path for out-of-fold scores, pseudo-labels and the exported model."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Self

import torch
from torch import Tensor

from foldwise.config.training import TrainingConfig
from foldwise.core import distributed
from foldwise.core.arrays import FloatArray
from foldwise.core.model_cache import CacheEntry, evict_device
from foldwise.core.progress import create_progress_bar
from foldwise.neural import hardware
from foldwise.neural.fused.selection import can_use_fused_path
from foldwise.neural.modeling.pair_model import get_model_class
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.sharding import join_remaining_passes
from foldwise.neural.tokenization.examples import Example, Span, aggregate_by_row, batch_by_token_budget, get_spans
from foldwise.neural.worker_pool import CpuWorkerPool, get_core_count
from foldwise.tasks.base import Task

# With fewer, the worker threads would finish too far apart.
MIN_BATCHES_PER_WORKER = 3
# Examples are sorted by length within windows of this many batches. A GPU computes one while the host builds the next.
BATCHES_PER_WINDOW = 2

# Constructing a transformers model patches torch's globals, and a custom head's source must execute only once.
_construction_lock = Lock()


class InferenceModel:
    """Casts `model` for inference and moves it to the device. It cannot be trained afterwards.

    With `is_training`, it only switches the model of a running `Trainer` to evaluation mode.

    It is not thread-safe, because the token budget and a custom head have state. `ModelCache` serializes its calls.
    """

    def __init__(
        self, model: SpanModel, training_config: TrainingConfig, description: str, is_training: bool = False
    ) -> None:
        self.model = model.eval()
        self.training_config = training_config
        self.description = description
        self.device = hardware.get_device()
        self.budget = hardware.TokenBudget(training_config, hardware.GPU_INFERENCE_TOKEN_BUDGET)
        if is_training:
            return
        dtype = hardware.get_inference_dtype(training_config)
        model.encoder.cast_weights(dtype)
        model.to(self.device)
        if can_use_fused_path(model.encoder, dtype, for_training=False):
            assert isinstance(model.encoder, TransformerEncoder)
            model.encoder.fuse_for_inference(dtype)
        elif isinstance(model.encoder, TransformerEncoder):
            model.encoder.bind_projections()

    @classmethod
    def load(cls, directory: Path, task: Task, training_config: TrainingConfig) -> Self:
        model = get_model_class(task, training_config).load(directory, task, training_config)
        return cls(model, training_config, f"predict {directory.name}")

    def predict(self, examples: Iterable[Example]) -> FloatArray:
        """Return rows x outputs for the rows that have a span in `examples`, ordered by row index."""
        with hardware.use_device(self.device):
            return self._compute_by_row(self.model.predict, examples)

    def embed(self, examples: Iterable[Example]) -> FloatArray:
        """Return rows x embedding size, in the row order of `predict`."""
        with hardware.use_device(self.device):
            return self._compute_by_row(self.model.embed, examples)

    def count_bytes(self) -> int:
        """Return the size of the weights, including the fused layers' copies. A shared base model counts once."""
        tensors: list[Tensor | None] = [*self.model.parameters(), *self.model.buffers()]
        encoder = self.model.encoder
        if encoder.adapter and (encoder.adapter.shares_base or encoder.is_sharded):
            tensors = [*encoder.adapter.get_parameters().values(), *self.model.head.parameters()]
        if fused_layers := getattr(self.model.encoder, "fused_layers", None):
            linears = [linear for layer in fused_layers.linears for linear in layer]
            tensors += [tensor for linear in linears for tensor in (linear.weight, linear.bias)]
        return sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors if tensor is not None}.values())

    def _compute_by_row(self, compute: Callable[[list[Example]], Tensor], examples: Iterable[Example]) -> FloatArray:
        is_packed = self.model.encoder.supports_packed_batches
        is_on_gpu = self.device.type != "cpu"
        map_in_threads = partial(CpuWorkerPool().map, min_jobs_per_worker=MIN_BATCHES_PER_WORKER)
        # A custom head may keep state between calls.
        map_batches = map if self.model.has_custom_code or self.model.encoder.is_sharded else map_in_threads

        # FSDP reuses its buffers in training, which inference mode would forbid.
        disable_gradients = torch.no_grad if self.model.encoder.is_sharded else torch.inference_mode

        def compute_batch(batch: list[Example]) -> tuple[list[Span], Tensor]:
            # A worker thread does not inherit the device.
            with hardware.use_device(self.device), disable_gradients(), hardware.autocast(self.training_config):
                return get_spans(batch), compute(batch).to("cpu", non_blocking=True)

        def compute_shard(shard: list[Example], token_budget: int) -> list[tuple[list[Span], Tensor]]:
            # Pooling pads each batch, which matters at a GPU's token budget.
            batches = list(batch_by_token_budget(shard, token_budget, padded=is_on_gpu or not is_packed))
            outputs = []
            for output, batch in zip(map_batches(compute_batch, batches), batches, strict=True):
                outputs.append(output)
                bar.update(sum(map(len, batch)))
            return outputs

        if is_on_gpu and is_packed and distributed.get_world_size() == 1:
            token_count = sum(map(len, examples)) if isinstance(examples, Sequence) else None
            shards: Iterable[list[Example]] = _iter_windows(examples, BATCHES_PER_WINDOW * self.budget.max_tokens)
        else:
            shard = sorted(examples, key=len)[distributed.get_rank() :: distributed.get_world_size()]
            token_count = sum(map(len, shard))
            shards = [shard]
        results = []
        with create_progress_bar(self.description, token_count, "token") as bar:
            for shard in shards:
                results += self.budget.run_with_oom_retry(partial(_call_with_eviction, self, compute_shard, shard))
        join_remaining_passes(self.model.encoder, with_backward=False)
        if is_on_gpu:
            torch.cuda.synchronize()
        return aggregate_by_row(distributed.all_gather_objects([(spans, output.numpy()) for spans, output in results]))


def _iter_windows(examples: Iterable[Example], min_token_count: int) -> Iterator[list[Example]]:
    window: list[Example] = []
    token_count = 0
    for example in examples:
        window.append(example)
        token_count += len(example.input_ids)
        if token_count >= min_token_count:
            yield window
            window = []
            token_count = 0
    yield window


def load_cache_entry(
    directory: Path, task: Task, training_config: TrainingConfig, device: str | None, is_single_model: bool
) -> CacheEntry[InferenceModel]:
    """Load a checkpoint onto `device`.

    By default it stays if `is_single_model`, if it is an adapter, or while most memory is free.
    """
    get_core_count()  # Fixes a new thread's core count before its first operator.
    with _construction_lock, hardware.use_device(device):
        model = _call_with_eviction(None, InferenceModel.load, directory, task, training_config)
        is_resident = is_single_model or bool(training_config.lora) or hardware.is_memory_mostly_free()
        is_resident &= not model.model.encoder.is_sharded  # Each has its own copy of the shards.
    return CacheEntry(model, model.count_bytes(), is_resident, str(model.device))


def _call_with_eviction[Result](
    active_model: InferenceModel | None, function: Callable[..., Result], *arguments: object
) -> Result:
    """Call `function`. If the device runs out of memory, evict its models but `active_model` and retry once."""
    try:
        return function(*arguments)
    except torch.OutOfMemoryError:
        if not evict_device(str(hardware.get_device()), active_model):
            raise
    gc.collect()  # Modules can be in reference cycles.
    return function(*arguments)
