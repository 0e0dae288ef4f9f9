"""Data parallel execution on a CPU: the cores are divided among worker threads, and each takes different batches.

With all cores on one small batch, they would spend much of their time waiting for Python and for each other.
"""

from collections.abc import Callable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Lock

import torch

from foldwise.neural import hardware

# In training each worker reads all parameters and holds a gradient. This many tokens amortize that cost.
MIN_TOKENS_PER_WORKER = 400
# With LoRA the gradient is negligible, and only the reads remain.
MIN_TOKENS_PER_ADAPTER_WORKER = 200
# With fewer sequences per worker, each thread's heap grows to the largest batch and is not released.
MIN_SEQUENCES_PER_WORKER = 4
MAX_TRAINING_WORKERS = 4
# The ratio of the largest shard to the mean shard above which waiting for that shard cancels the speedup.
MAX_LOAD_IMBALANCE = 1.15

# A thread adopts the last value of `torch.set_num_threads` in any thread, which is a worker's while a pool starts.
_thread_count_lock = Lock()


def get_core_count() -> int:
    """Return the calling thread's intra-op thread count. A new thread must call this before it runs any operator."""
    with _thread_count_lock:
        return torch.get_num_threads()


class CpuWorkerPool:
    def __init__(self) -> None:
        self.core_count = get_core_count() if hardware.get_device().type == "cpu" else 1
        self._executors: dict[int, ThreadPoolExecutor] = {}

    def split_batch[Item: Sized](self, items: Sequence[Item], has_adapter: bool = False) -> list[list[Item]]:
        """Split one optimizer batch into as many balanced shards as give a speedup, or else return it as one shard."""
        token_count = sum(map(len, items))
        min_token_count = MIN_TOKENS_PER_ADAPTER_WORKER if has_adapter else MIN_TOKENS_PER_WORKER
        limits = MAX_TRAINING_WORKERS, token_count // min_token_count, len(items) // MIN_SEQUENCES_PER_WORKER
        for worker_count in self._get_worker_counts(min(limits)):
            shards: list[list[Item]] = [[] for _ in range(worker_count)]
            for item in sorted(items, key=len, reverse=True):
                min(shards, key=lambda shard: sum(map(len, shard))).append(item)
            if max(sum(map(len, shard)) for shard in shards) <= MAX_LOAD_IMBALANCE * token_count / worker_count:
                return shards
        return [list(items)]

    def map[Job, Result](
        self, run_job: Callable[[Job], Result], jobs: Sequence[Job], min_jobs_per_worker: int = 1
    ) -> Iterator[Result]:
        """Return the results in the order of `jobs`. With too few jobs for two workers, they run in this thread."""
        worker_count = max(self._get_worker_counts(len(jobs) // min_jobs_per_worker), default=1)
        if worker_count == 1:
            return map(run_job, jobs)
        if worker_count not in self._executors:
            self._executors[worker_count] = self._start_executor(worker_count)
        return self._executors[worker_count].map(run_job, jobs)

    def _get_worker_counts(self, max_workers: int) -> list[int]:
        """Return the worker counts above 1 that divide the core count, in descending order."""
        return [count for count in range(min(max_workers, self.core_count), 1, -1) if self.core_count % count == 0]

    def _start_executor(self, worker_count: int) -> ThreadPoolExecutor:
        executor = ThreadPoolExecutor(worker_count)
        barrier = Barrier(worker_count)

        def initialize_worker(_: int) -> None:
            torch.get_num_threads()  # A thread's first such call would otherwise undo the next line.
            torch.set_num_threads(self.core_count // worker_count)
            barrier.wait()

        with _thread_count_lock:
            list(executor.map(initialize_worker, range(worker_count)))
            torch.set_num_threads(self.core_count)  # Otherwise threads that start later inherit a worker's core count.
        return executor
