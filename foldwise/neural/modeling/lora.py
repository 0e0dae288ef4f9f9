"""Low-rank adaptation (LoRA; Hu et al., 2021) through PEFT, on frozen weights that are loaded once per process.

Each fold's model has its own modules and adapter, and shares the base model's tensors with all the others.
"""

__lazy_modules__ = ["peft", "peft.tuners.lora"]

import warnings
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import peft
import torch
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, BitsAndBytesConfig, PreTrainedModel

from foldwise.backbones.adapters import (
    ADAPTER_MANIFEST_FILE,
    ADAPTER_WEIGHTS_FILE,
    AdapterManifest,
    find_base_model,
    is_adapter_checkpoint,
)
from foldwise.backbones.families import DECODER_FAMILY, BackboneFamily, get_family
from foldwise.config.training import ALL_LINEAR, EncodingConfig, LoraConfig
from foldwise.core import distributed
from foldwise.core.errors import UserError
from foldwise.core.files import write_atomically
from foldwise.neural import hardware
from foldwise.neural.modeling.pretrained import load_config, load_pretrained, save_pretrained


@dataclass
class FrozenBase:
    name: str
    model: PreTrainedModel
    missing_names: list[str]
    """As in `load_pretrained`."""
    is_for_sharding: bool
    """Whether it stays on the host, because each device takes only a shard of it."""
    copy_count: int = 0

    def copy_model(self) -> PreTrainedModel:
        """Return new modules that hold the same tensors."""
        self.copy_count += 1
        # FSDP moves a whole parameter to the device in place, before it replaces that parameter with a shard.
        parameters = {
            id(parameter): nn.Parameter(parameter.data, requires_grad=False) if self.is_for_sharding else parameter
            for parameter in self.model.parameters()
        }
        return deepcopy(self.model, parameters)


# A base model stays loaded for as long as an adapter or a trainer refers to it.
_loaded_bases: WeakValueDictionary[tuple, FrozenBase] = WeakValueDictionary()


def load_frozen_base(
    directory: Path, dropout: float, config: EncodingConfig, auto_class: Any = AutoModel
) -> FrozenBase:
    """Return the base model of the checkpoint in `directory`, on the device and in its precision for inference."""
    name, base_directory = find_base_model(directory)
    dtype = hardware.get_inference_dtype(config)
    family = get_family(load_config(base_directory).to_dict())
    is_for_sharding = distributed.is_sharding_enabled() and family is DECODER_FAMILY
    if is_for_sharding and config.quantization:
        raise UserError("params.yaml: quantization: nf4 cannot be sharded. Remove it, or launch without FSDP.")
    device = torch.device("cpu") if is_for_sharding else hardware.get_device()
    key = name, dropout, dtype, device, config.quantization, auto_class
    if base := _loaded_bases.get(key):
        return base
    options = {"quantization_config": _build_nf4_config(dtype, family)} if config.quantization else {}
    model, missing_names = load_pretrained(base_directory, dropout, auto_class, dtype, device_map=device, **options)
    for module in model.modules() if config.quantization else ():
        # In evaluation mode, bitsandbytes would repack the shared weights for a CPU kernel that has no backward pass.
        vars(module)["support_avx512bf16_for_cpu"] = False
    base = FrozenBase(name, model.requires_grad_(False), missing_names, is_for_sharding)
    if auto_class is AutoModel:  # Pretraining trains a missing LM head in place, so that model is not shared.
        _loaded_bases[key] = base
    return base


def save_base_model(directory: Path, output_directory: Path) -> None:
    """Write the base model of the checkpoint in `directory`, in its published precision and without an LM head."""
    name, base_directory = find_base_model(directory)
    if distributed.get_rank() == 0 and not (output_directory / name).exists():
        with write_atomically(output_directory / name) as temporary_path:
            save_pretrained(load_pretrained(base_directory, 0.0, dtype="auto")[0], temporary_path)


def _build_nf4_config(dtype: torch.dtype, family: BackboneFamily) -> BitsAndBytesConfig:
    if not find_spec("bitsandbytes"):
        raise UserError("quantization: nf4 needs bitsandbytes. Reinstall foldwise with [quantization].")
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=list(family.mlm_head) or None,  # Applies to 4 bits too. The head may need training.
    )


class MarkerEmbedding(nn.Module):
    """A frozen embedding table, extended with a trainable row for each marker token."""

    def __init__(self, table: nn.Module, first_id: int, marker_weights: Tensor) -> None:
        super().__init__()
        self.table = table
        self.first_id = first_id
        self.markers = nn.Embedding.from_pretrained(marker_weights, freeze=False)

    def forward(self, input_ids: Tensor) -> Tensor:
        is_marker = input_ids >= self.first_id
        words = self.table(input_ids.masked_fill(is_marker, 0))
        markers = self.markers((input_ids - self.first_id).clamp(min=0))
        return markers.to(words.dtype).where(is_marker[..., None], words)


class LoraAdapter:
    """Adds an adapter to `backbone`, which is a copy of `base`. It is the one in `directory`, or else a new one."""

    def __init__(self, backbone: PreTrainedModel, base: FrozenBase, config: LoraConfig, directory: Path) -> None:
        self.backbone = backbone
        self.base = base
        self.shares_base = base.copy_count > 1
        """Whether an earlier model loaded the base model, so that this one needs memory only for its adapter."""
        self.manifest = AdapterManifest(base=base.name, markers=[], first_marker_id=0)
        inject_lora_layers(backbone, config)
        if is_adapter_checkpoint(directory):
            self._load(directory)

    def get_parameters(self) -> dict[str, nn.Parameter]:
        parameters = self.backbone.named_parameters()
        return {name: parameter for name, parameter in parameters if ".lora_" in name or ".markers." in name}

    def set_markers(self, names: list[str], first_id: int, weights: Tensor) -> None:
        """Replace the marker tokens' embeddings with `weights`, markers x embedding size."""
        table = self.backbone.get_input_embeddings()
        if isinstance(table, MarkerEmbedding):
            table = table.table
        self.backbone.set_input_embeddings(MarkerEmbedding(table, first_id, weights))
        self.manifest = AdapterManifest(base=self.base.name, markers=names, first_marker_id=first_id)

    def save(self, directory: Path) -> None:
        """Save the low-rank factors in fp16. They are far from its limits, and it halves a fold's size."""
        directory.mkdir(parents=True, exist_ok=True)
        weights = {
            name: parameter.detach().to("cpu", torch.float16 if "lora_" in name else torch.float32)
            for name, parameter in self.get_parameters().items()
        }
        save_file(weights, directory / ADAPTER_WEIGHTS_FILE)
        self.manifest.save(directory / ADAPTER_MANIFEST_FILE)

    @torch.no_grad()
    def merge_into_backbone(self) -> None:
        """Replace each adapted layer with a plain one. The base model's shared tensors do not change."""
        modules = self.backbone.named_modules()
        lora_layers: dict[str, Any] = {name: module for name, module in modules if isinstance(module, LoraLayer)}
        for name, lora_layer in lora_layers.items():
            layer = lora_layer.get_base_layer()
            layer.weight = nn.Parameter(layer.weight + lora_layer.get_delta_weight("default"))
            self.backbone.set_submodule(name, layer)

    @torch.no_grad()
    def _load(self, directory: Path) -> None:
        manifest = AdapterManifest.load(directory / ADAPTER_MANIFEST_FILE)
        if manifest.markers:
            table: Any = self.backbone.get_input_embeddings()
            placeholder = torch.empty(len(manifest.markers), table.embedding_dim)
            self.set_markers(manifest.markers, manifest.first_marker_id, placeholder)
        weights = load_file(directory / ADAPTER_WEIGHTS_FILE)
        for name, parameter in self.get_parameters().items():
            parameter.copy_(weights[name])


def inject_lora_layers(backbone: PreTrainedModel, config: LoraConfig) -> None:
    """Add fp32 low-rank factors. They start from the same values in every fold, so that folds can be averaged."""
    peft_config = peft.LoraConfig(
        r=config.r,
        lora_alpha=config.alpha or 2 * config.r,
        lora_dropout=config.dropout,
        target_modules=ALL_LINEAR if config.target_modules == [ALL_LINEAR] else config.target_modules,
    )
    # PEFT warns when it adapts its settings to the transposed layers of GPT-2.
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore", category=UserWarning):
        torch.default_generator.manual_seed(0)
        peft.inject_adapter_in_model(peft_config, backbone)
    for parameter in backbone.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
