"""The `mlm` stage."""

__lazy_modules__ = [
    "pandas",
    "foldwise.core.store",
    "foldwise.core.tracking",
    "foldwise.neural.modeling.word_embeddings",
    "foldwise.neural.training.mlm",
]

from pathlib import Path

import pandas as pd

from foldwise.backbones.checkpoint import CHECKPOINT_FILE, InitialCheckpoint
from foldwise.backbones.word_vectors import WordVectorReference
from foldwise.config.plans import MlmPlan
from foldwise.core.files import read_json, skip_stage, write_json
from foldwise.core.paths import ProjectPaths
from foldwise.core.store import Store, compute_store_key, copy_stored_files
from foldwise.core.tracking import track_run
from foldwise.neural.modeling.word_embeddings import build_embedding_checkpoint
from foldwise.neural.training.mlm import pretrain_encoder

# The content of an entry in the store.
ENCODER_DIRECTORY = "encoder"
LOSSES_FILE = "losses.json"


def build_initial_checkpoint(paths: ProjectPaths, plan: MlmPlan) -> None:
    """Pretrain the backbone, build a recurrent member's embeddings, or save only a reference to the backbone."""
    output_directory = paths.mlm / plan.name
    if not plan.backbone:
        skip_stage(f"{plan.name} is not a neural network", output_directory)
        return
    losses = {}
    if isinstance(plan.backbone, WordVectorReference):
        build_embedding_checkpoint(plan.backbone, paths.raw, pd.read_parquet(paths.mlm_corpus), output_directory)
    elif plan.pretraining:
        losses = _pretrain_once(paths, plan, plan.backbone.get_directory(paths.raw))
    else:
        skip_stage(f"MLM is off for {plan.name}")
    InitialCheckpoint(backbone=plan.backbone, mlm_losses=losses).save(output_directory / CHECKPOINT_FILE)


def _pretrain_once(paths: ProjectPaths, plan: MlmPlan, backbone_directory: Path) -> dict[str, float]:
    """Copy the pretrained encoder from the store, after training it if it is not there. Return its held-out losses."""
    assert plan.pretraining
    corpus = pd.read_parquet(paths.mlm_corpus)
    key = compute_store_key(backbone_directory, corpus, plan.pretraining)
    description = f"mlm/{plan.name}"
    store = Store(paths.store)
    with store.limit_size([key]), store.open_entry(key, description) as entry:
        encoder_directory = entry.directory / ENCODER_DIRECTORY
        losses_path = entry.directory / LOSSES_FILE
        if not losses_path.exists():
            with track_run(description, key):
                losses = pretrain_encoder(plan.name, backbone_directory, corpus, plan.pretraining, encoder_directory)
            write_json(losses_path, losses)
        copy_stored_files(encoder_directory, paths.mlm / plan.name)
        return read_json(losses_path)
