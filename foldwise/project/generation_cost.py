"""An upper bound on the time of `generate`, in which every reply has `max_tokens`. It loads no language model."""

import math
from pathlib import Path

import torch

from foldwise.backbones.weight_files import list_weight_files
from foldwise.config.generation import ResolvedGenerateConfig
from foldwise.core.files import read_json
from foldwise.neural import hardware
from foldwise.project.throughput import measure_device_seconds

# A server cannot be timed without sending it requests. This is a typical speed of one request.
SERVER_TOKENS_PER_SECOND = 30
# Larger than a CPU's cache, as a model's weights are.
TIMED_MATRIX_SIZE = 4096
PROMPT_TEMPLATE_TOKENS = 100
# In each decoding step, Python launches a layer's operators one by one.
LAYER_LAUNCH_SECONDS = 1e-3
DEFAULT_LAYER_COUNT = 32


def estimate_generation_seconds(config: ResolvedGenerateConfig, raw_directory: Path) -> float:
    """Return the seconds to generate the topics, source texts and answers."""
    request_counts = [config.topics, config.topics * config.generates_sources, config.topics * config.answers]
    if not config.backbone:
        round_count = sum(math.ceil(count / config.concurrency) for count in request_counts)
        return round_count * config.max_tokens / SERVER_TOKENS_PER_SECOND
    directory = config.backbone.get_directory(raw_directory)
    model_config = read_json(directory / "config.json")
    bytes_per_parameter = 4 if (model_config.get("dtype") or model_config.get("torch_dtype")) == "float32" else 2
    parameter_count = sum(path.stat().st_size for path in list_weight_files(directory)) / bytes_per_parameter
    step_seconds = parameter_count * _time_matrix_product(config.batch_size)
    step_seconds += model_config.get("num_hidden_layers", DEFAULT_LAYER_COUNT) * LAYER_LAUNCH_SECONDS
    prompt_tokens = PROMPT_TEMPLATE_TOKENS + config.max_tokens * config.generates_sources
    prompt_seconds = parameter_count * _time_matrix_product(prompt_tokens)
    batch_count = sum(math.ceil(count / config.batch_size) for count in request_counts)
    return batch_count * config.max_tokens * step_seconds + sum(request_counts) * prompt_seconds


def _time_matrix_product(token_count: int) -> float:
    """Return the seconds per parameter of a dense layer on `token_count` tokens."""
    device = hardware.get_device()
    dtype = torch.float32 if device.type == "cpu" else torch.float16
    weights = torch.ones(TIMED_MATRIX_SIZE, TIMED_MATRIX_SIZE, dtype=dtype, device=device)
    inputs = torch.ones(token_count, TIMED_MATRIX_SIZE, dtype=dtype, device=device)
    return measure_device_seconds(lambda: torch.nn.functional.linear(inputs, weights)) / weights.numel()
