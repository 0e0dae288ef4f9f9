"""Validation of `lora` and `quantization` against the other keys and the backbone's layers."""

__lazy_modules__ = ["torch"]

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors import safe_open

from foldwise.backbones.resolver import BackboneReference
from foldwise.backbones.weight_files import list_weight_files
from foldwise.config.training import ALL_LINEAR, TrainingConfig
from foldwise.core.errors import format_names
from foldwise.core.paths import ProjectPaths


def find_adapter_violations(
    backbone: BackboneReference, paths: ProjectPaths, training: TrainingConfig
) -> Iterator[tuple[str, str]]:
    """Yield the key and the message for each setting that conflicts with `lora`, or needs it."""
    if training.quantization and not training.lora:
        yield "quantization", "quantized weights cannot be trained. Set lora: {}"
    if training.quantization and not find_spec("bitsandbytes"):
        yield "quantization", "nf4 needs bitsandbytes. Reinstall foldwise with [quantization]"
    if not training.lora:
        return
    if training.reinit_layers:
        yield "reinit_layers", "`lora` freezes the layers, so they would stay random. Set it to 0"
    if training.lora.target_modules == [ALL_LINEAR]:
        return
    layer_names = _list_dense_layers(backbone.get_directory(paths.raw))
    for target in training.lora.target_modules:
        if not any(f".{name}".endswith(f".{target}") for name in layer_names):
            choices = format_names(sorted({name.rpartition(".")[2] for name in layer_names}))
            yield "lora", f"target_modules: {backbone.name} has no linear layer {target!r}. Choose from {choices}"


def _list_dense_layers(directory: Path) -> list[str]:
    """Return the names of the modules with a weight matrix inside a numbered layer, without reading the weights."""
    shapes: dict[str, Sequence[int]] = {}
    for path in list_weight_files(directory):
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy") as file:
                shapes |= {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        else:
            shapes |= {name: tensor.shape for name, tensor in torch.load(path, "meta", weights_only=True).items()}
    return [
        name.removesuffix(".weight")
        for name, shape in shapes.items()
        if len(shape) == 2 and name.endswith(".weight") and any(map(str.isdigit, name.split(".")))
    ]
