"""Weight averaging (a uniform model soup): one network whose weights are the mean of a member's checkpoints.

The result is meaningful only if all checkpoints started from the same weights, which `plan` validates. It needs no
torch, and allocates one model plus one float64 tensor, whatever the number of checkpoints.
"""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from foldwise.backbones.adapters import ADAPTER_WEIGHTS_FILE, list_base_models
from foldwise.backbones.weight_files import list_weight_files
from foldwise.config.members import MemberRole
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.neural.checkpoints import HEAD_FILE, LOSSES_FILE, get_checkpoint_directories


def average_member(member_directory: Path, role: MemberRole, output_directory: Path) -> None:
    """Write a member with one model, the average of every fold and seed of the transformer in `member_directory`."""
    manifest = MemberManifest.load(member_directory / MEMBER_MANIFEST_FILE)
    assert manifest.training
    checkpoints = [
        checkpoint
        for fold in manifest.trained_folds
        for checkpoint in get_checkpoint_directories(member_directory, fold, manifest.training.seeds)
    ]
    (output_checkpoint,) = get_checkpoint_directories(output_directory, 0)
    encoder_files = [path.name for path in list_weight_files(checkpoints[0])] or [ADAPTER_WEIGHTS_FILE]
    _copy_files(member_directory, output_directory, [MEMBER_MANIFEST_FILE])
    for base_directory in list_base_models(member_directory):
        _copy_files(base_directory, output_directory / base_directory.name, [])
    _copy_files(checkpoints[0], output_checkpoint, [*encoder_files, HEAD_FILE, LOSSES_FILE])
    for name in encoder_files:
        _average_tensor_files([checkpoint / name for checkpoint in checkpoints], output_checkpoint / name)
    _average_heads([checkpoint / HEAD_FILE for checkpoint in checkpoints], output_checkpoint / HEAD_FILE)
    training = manifest.training.model_copy(update={"seeds": 1})
    averaged_manifest = MemberManifest(kind=manifest.kind, folds=1, role=role, training=training)
    averaged_manifest.save(output_directory / MEMBER_MANIFEST_FILE)


def _copy_files(directory: Path, output_directory: Path, excluded_names: Sequence[str]) -> None:
    output_directory.mkdir(parents=True)
    for path in directory.iterdir():
        if path.is_file() and path.name not in excluded_names:
            shutil.copyfile(path, output_directory / path.name)


def _average_tensor_files(paths: Sequence[Path], output_path: Path) -> None:
    """Sum in float64, so that a tensor that is equal in all files, such as a frozen layer, is reproduced exactly."""
    means = {}
    with ExitStack() as stack:
        files = [stack.enter_context(safe_open(path, "numpy")) for path in paths]
        for name in sorted(files[0].keys()):
            total = np.zeros(files[0].get_slice(name).get_shape(), np.float64)
            for file in files:
                tensor = file.get_tensor(name)
                total += tensor
            total /= len(files)
            means[name] = total.astype(tensor.dtype)
        save_file(means, output_path, files[0].metadata())


def _average_heads(paths: Sequence[Path], output_path: Path) -> None:
    """Write the head whose output before any softmax, `scale * (weight @ x + bias) + centre`, is the heads' mean.

    Each fold standardizes its targets separately. So `centre` and `scale` get their plain means, and each output's
    `weight` and `bias` get the mean weighted by `scale`. A classifier's `scale` is 1.
    """
    heads = list(map(load_file, paths))
    stacked = {name: np.stack([head[name] for head in heads], dtype=np.float64) for name in heads[0]}
    relative_scales = stacked["scale"] / stacked["scale"].mean(0)
    stacked["linear.weight"] *= relative_scales[..., None]
    stacked["linear.bias"] *= relative_scales
    save_file({name: tensors.mean(0).astype(np.float32) for name, tensors in stacked.items()}, output_path)
