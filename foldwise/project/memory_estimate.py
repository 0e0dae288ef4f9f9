"""An estimate of a transformer's peak device memory in training, from a model on the meta device."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import psutil
import torch

from foldwise.backbones.families import BackboneFamily, get_family
from foldwise.config.training import ALL_LINEAR, LoraConfig, TrainingConfig
from foldwise.neural import hardware
from foldwise.neural.modeling.pretrained import get_auto_class, load_config, silence_transformers
from foldwise.neural.modeling.transformer import can_restrict_vocabulary

# The fp32 weight, its gradient and AdamW's two moments.
BYTES_PER_TRAINED_PARAMETER = 16
# Four bits, and a share of the block's scale.
BYTES_PER_NF4_PARAMETER = 0.52
# The values that a layer keeps for its backward pass, per input and output feature of its linear layers.
ACTIVATIONS_PER_FEATURE = 1.3
# The rest is left to the CUDA context, to fragmentation, or to the system.
USABLE_MEMORY_FRACTION = 0.9


@dataclass(frozen=True)
class ModelSize:
    family: BackboneFamily
    layer_count: int
    hidden_size: int
    embedding_parameter_count: int
    layer_parameter_count: int
    """All parameters outside the token embeddings."""
    feature_count: int
    """The input and output features of all linear layers."""
    adapter_parameter_count: int
    """Of the configured adapter, or else of the default one."""
    trains_all_embeddings: bool
    """Whether full fine-tuning updates the whole embedding table, and not only the rows that occur."""

    @classmethod
    @silence_transformers()
    def measure(cls, checkpoint_directory: Path, lora: LoraConfig | None) -> Self:
        """Read only config.json, so that the model need not fit in memory."""
        config = load_config(checkpoint_directory)
        with torch.device("meta"):
            model = get_auto_class(config).from_config(config)
        parameter_count = model.num_parameters()
        table = model.get_input_embeddings().weight
        tables = {module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)}
        feature_counts = {
            name: sum(parameter.shape)
            for name, parameter in model.named_parameters()
            if parameter.ndim == 2 and parameter not in tables
        }
        lora = lora or LoraConfig()
        suffixes = tuple(".weight" if name == ALL_LINEAR else f".{name}.weight" for name in lora.target_modules)
        return cls(
            get_family(config.to_dict()),
            config.get_text_config().num_hidden_layers,
            config.get_text_config().hidden_size,
            table.numel(),
            parameter_count - table.numel(),
            sum(feature_counts.values()),
            lora.r * sum(count for name, count in feature_counts.items() if name.endswith(suffixes)),
            not can_restrict_vocabulary(model),
        )


def estimate_training_bytes(size: ModelSize, config: TrainingConfig, token_lengths: tuple[float, float]) -> float:
    """Return the peak memory of one process. `token_lengths` has the mean and the maximum length of an example."""
    item_size = hardware.DTYPES[hardware.get_mixed_precision(config)].itemsize
    bytes_per_trained = BYTES_PER_TRAINED_PARAMETER + 4 * bool(config.ema) + 4 * bool(config.awp)
    if config.lora:
        weight_bytes = size.layer_parameter_count * (BYTES_PER_NF4_PARAMETER if config.quantization else item_size)
        weight_bytes += size.embedding_parameter_count * item_size + size.adapter_parameter_count * bytes_per_trained
    else:  # Mixed precision adds a half-precision copy.
        weight_bytes = size.layer_parameter_count * (bytes_per_trained + item_size % 4)
        weight_bytes += size.embedding_parameter_count * (bytes_per_trained if size.trains_all_embeddings else 4)
    mean_length, max_length = token_lengths
    batch_tokens = max_length + (config.batch_size - 1) * mean_length
    token_count = max(max_length, min(hardware.get_token_budget(config), batch_tokens))
    return weight_bytes + token_count * estimate_activation_bytes(size, item_size, config.gradient_checkpointing)


def estimate_activation_bytes(size: ModelSize, item_size: int, gradient_checkpointing: bool) -> float:
    """Return the bytes that one token keeps for the backward pass."""
    all_layer_bytes = ACTIVATIONS_PER_FEATURE * size.feature_count * item_size
    if not gradient_checkpointing:
        return all_layer_bytes
    return size.layer_count * size.hidden_size * 4 + 2 * all_layer_bytes / size.layer_count


def get_usable_device_bytes() -> float:
    device = hardware.get_device()
    total_bytes = psutil.virtual_memory().total if device.type == "cpu" else torch.cuda.mem_get_info(device)[1]
    return USABLE_MEMORY_FRACTION * total_bytes


def suggest_memory_settings(
    size: ModelSize, config: TrainingConfig, token_lengths: tuple[float, float], usable_bytes: float
) -> str:
    """Return the fewest settings with which training fits in `usable_bytes`, as advice. Empty if it fits already."""
    if estimate_training_bytes(size, config, token_lengths) <= usable_bytes:
        return ""
    # Settings that leave the result unchanged come first, and are preferred.
    settings: list[tuple[str, dict[str, Any]]] = list(_iter_memory_settings(size, config, int(token_lengths[1])))
    for available_count in range(1, len(settings) + 1):
        for count in range(1, available_count + 1):
            for chosen in combinations(settings[:available_count], count):
                changed = config.model_copy(
                    update={key: value for _, update in chosen for key, value in update.items()}
                )
                is_valid = changed.lora or not changed.quantization
                if is_valid and estimate_training_bytes(size, changed, token_lengths) <= usable_bytes:
                    return f"Set {', '.join(text for text, _ in chosen)}."
    return "No setting makes it fit. Use a smaller backbone, or shard a LoRA decoder over several GPUs with FSDP."


def _iter_memory_settings(
    size: ModelSize, config: TrainingConfig, max_length: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each setting that saves memory, as text and as an update of `config`."""
    if size.family.supports_gradient_checkpointing:
        yield "gradient_checkpointing: true", {"gradient_checkpointing": True}
    yield f"token_budget: {max_length}", {"token_budget": max_length}
    if not config.lora:
        yield "lora: {}", {"lora": LoraConfig()}
    yield "quantization: nf4", {"quantization": "nf4"}
