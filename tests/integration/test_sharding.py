"""FSDP for a LoRA decoder, on two processes that communicate over loopback."""

import os
import subprocess
import sys

import numpy as np

from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from tests.support.decoders import save_tiny_model
from tests.support.project import ROOT
from tests.support.stages import create_task_project, run_stages

SCRIPT = """
import sys
from pathlib import Path
from foldwise.core.command import configure_command
from foldwise.core.paths import ProjectPaths
from foldwise.neural.modeling import decoder
from stages import finetune

def shard_and_check(encoder, layers):
    shard_frozen_layers(encoder, layers)
    weight = layers[0].mlp.up_proj.base_layer.weight
    print("shard fraction", weight.to_local().numel() / weight.numel())

shard_frozen_layers = decoder.shard_frozen_layers
decoder.shard_frozen_layers = shard_and_check
configure_command()
finetune.main(ProjectPaths(Path(sys.argv[1])), "a")
"""


def test_sharded_training_matches_a_single_process(tmp_path, unused_port):
    """Batches of three rows, in micro-batches of one, give the processes different numbers of passes."""
    member = {"backbone": "decoder", "lora": {}, "lr": 1e-3, "batch_size": 3, "token_budget": 1}
    project = create_task_project(tmp_path, "regression", {"members.a": member | {"gradient_checkpointing": True}})
    save_tiny_model(project.raw / "decoder")
    run_stages(project, "plan", "prepare", "generate", "corpus", "mlm a", "finetune a")
    oof_path = ProjectPaths(tmp_path).get_oof_path("finetune/a")
    expected = Dataset.load(oof_path).values
    oof_path.unlink()
    (tmp_path / "train.py").write_text(SCRIPT)
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    variables = {"ACCELERATE_USE_FSDP": "true", "FOLDWISE_LAUNCHED": "1", "FOLDWISE_RETRAIN": "1"}
    process = subprocess.run(
        [sys.executable, *launcher, f"--master_port={unused_port}", tmp_path / "train.py", tmp_path],
        env=os.environ | variables | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    assert "shard fraction 0.5" in process.stdout
    np.testing.assert_allclose(Dataset.load(oof_path).values, expected, rtol=1e-3, atol=1e-3)
