"""Distributed launch (torchrun) of a stage, for fold-parallel and data parallel training on several GPUs or nodes.

DVC hashes a stage's command, so launcher flags there would retrain everything on another machine.
A stage relaunches itself instead.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch
from accelerate import PartialState

from foldwise.core import distributed
from foldwise.core.command import is_command
from foldwise.core.errors import UserError

LAUNCHER_ENV_VAR = "FOLDWISE_LAUNCHER"


def relaunch_distributed() -> None:
    """With several GPUs or a custom launcher, run this stage under the launcher and exit. Otherwise return."""
    if not is_command():  # A host program, such as a notebook, can be neither relaunched nor ended.
        return
    if distributed.LAUNCHED_ENV_VAR in os.environ:
        # With this variable, `Accelerator` would expect to shard every model itself. See `neural.sharding`.
        if os.environ.pop("ACCELERATE_USE_FSDP", "").lower() == "true":
            os.environ[distributed.SHARDED_ENV_VAR] = "1"
        # accelerate joins CPU processes only with cpu=True. Otherwise each would train on its shard alone.
        state = PartialState(cpu=not torch.cuda.is_available(), timeout=distributed.COLLECTIVE_TIMEOUT)
        if state.num_processes != distributed.get_world_size():
            raise UserError(
                f"accelerate joined {state.num_processes} of {distributed.get_world_size()} processes. "
                f"Check {LAUNCHER_ENV_VAR}."
            )
        return
    launcher = shlex.split(os.environ.get(LAUNCHER_ENV_VAR, ""))
    if not launcher and (gpu_count := torch.cuda.device_count()) > 1:
        # Not `accelerate launch`, whose saved configuration would override CUDA_VISIBLE_DEVICES.
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={gpu_count}"]
    if not launcher:
        return
    script, *arguments = sys.argv
    command = [*launcher, "-m", f"stages.{Path(script).stem}", *arguments]
    if subprocess.call(command, env=os.environ | {distributed.LAUNCHED_ENV_VAR: "1"}):
        raise UserError("a process of this stage failed, as shown above. Finished folds are kept for the next run.")
    raise SystemExit(0)
