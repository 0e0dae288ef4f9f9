"""Process groups and collective operations. Every process of a group computes, and its first process writes files.

The group is all processes, except while `map_over_devices` splits them among independent jobs such as folds.
torch is imported only if there are several processes.
"""

import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import timedelta
from importlib import import_module
from typing import Any, NamedTuple

# Set by a stage that relaunched itself, so that a Predictor inside another program's launch runs alone.
LAUNCHED_ENV_VAR = "FOLDWISE_LAUNCHED"
# Set in a launched stage if its launcher enabled FSDP.
SHARDED_ENV_VAR = "FOLDWISE_SHARDED"
# A process with fewer folds waits for the others. If one of them dies, the launcher terminates the rest.
COLLECTIVE_TIMEOUT = timedelta(days=7)


class ProcessGroup(NamedTuple):
    ranks: range
    handle: Any = None
    """The torch.distributed process group. None is the default group."""


_current_group: ContextVar[ProcessGroup | None] = ContextVar("process_group", default=None)


def get_rank() -> int:
    """Return this process's index in its group."""
    return int(os.environ.get("RANK", 0)) - _get_group().ranks.start if LAUNCHED_ENV_VAR in os.environ else 0


def get_world_size() -> int:
    """Return the number of processes in this process's group."""
    return len(_get_group().ranks)


def is_sharding_enabled() -> bool:
    return SHARDED_ENV_VAR in os.environ and get_world_size() > 1


def map_over_devices[Job, Result](run_job: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Run independent jobs, and return all results in every process.

    Each job gets one process and communicates with no other. With at least twice as many processes as jobs,
    each gets an equal group of them, which trains with data parallelism. With sharding, all processes run each job.
    """
    group_count = min(len(jobs), get_world_size())
    if group_count <= 1 or is_sharding_enabled():
        return list(map(run_job, jobs))
    group_size = get_world_size() // group_count
    rank_ranges = [range(index * group_size, (index + 1) * group_size) for index in range(group_count)]
    # Every process takes part in creating every group.
    groups = [
        ProcessGroup(ranks, _import_backend().new_group(list(ranks), COLLECTIVE_TIMEOUT) if group_size > 1 else None)
        for ranks in rank_ranges
    ]
    group_index = get_rank() // group_size
    results: list[tuple[int, Result]] = []
    if group_index < group_count:
        token = _current_group.set(groups[group_index])
        try:
            results = [(index, run_job(jobs[index])) for index in range(group_index, len(jobs), group_count)]
        finally:
            _current_group.reset(token)
    results_by_index = dict(all_gather_objects(results))
    return [results_by_index[index] for index in range(len(jobs))]


def all_gather_objects(items: list) -> list:
    """Return the concatenated `items` of every process in the group."""
    if get_world_size() == 1:
        return items
    items_by_rank: list[Any] = [None] * get_world_size()
    _import_backend().all_gather_object(items_by_rank, items, _get_group().handle)
    return [item for rank_items in items_by_rank for item in rank_items]


def all_reduce_sum(tensors: list) -> None:
    """Sum each tensor over the group, in place. All transfers start before any is awaited."""
    group = _get_group().handle
    for transfer in [_import_backend().all_reduce(tensor, group=group, async_op=True) for tensor in tensors]:
        transfer.wait()


def wait_for_all_ranks() -> None:
    if get_world_size() > 1:
        _import_backend().barrier(_get_group().handle)


def _get_group() -> ProcessGroup:
    world_size = int(os.environ.get("WORLD_SIZE", 1)) if LAUNCHED_ENV_VAR in os.environ else 1
    return _current_group.get() or ProcessGroup(range(world_size))


def _import_backend() -> Any:
    return import_module("torch.distributed")
