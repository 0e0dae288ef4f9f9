"""A member of an exported model, which reads its files through a `ModelSnapshot`."""

from collections.abc import Sequence
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

import pandas as pd

from foldwise.core.model_cache import ModelCache
from foldwise.inference.manifest import MEMBERS_DIRECTORY
from foldwise.inference.snapshot import ModelSnapshot
from foldwise.members.base import FoldPredictions, Member, load_member
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.tasks.base import Task


class SnapshotMember(Member):
    """Loads the member on first use, and returns predictions only if its files stayed the verified ones meanwhile."""

    def __init__(
        self, snapshot: ModelSnapshot, key: str, task: Task, cache: ModelCache, graph: Future[Any] | None = None
    ) -> None:
        """`graph` is the member's OpenVINO graph, if its compilation has already started."""
        directory = snapshot.get_directory() / MEMBERS_DIRECTORY / key
        super().__init__(directory, task, MemberManifest.load(directory / MEMBER_MANIFEST_FILE), cache)
        self.snapshot = snapshot
        self.key = key
        self.graph = graph
        self._delegate: tuple[Path, Member] | None = None
        self._delegate_lock = Lock()

    def predict_folds(self, frame: pd.DataFrame, folds: Sequence[int]) -> FoldPredictions:
        while True:
            directory = self.snapshot.get_directory()
            try:
                predictions = self._get_delegate(directory).predict_folds(frame, folds)
            except Exception:
                if self.snapshot.is_unchanged(directory):
                    raise
            else:
                if self.snapshot.is_unchanged(directory):
                    return predictions
            # The files changed during the call, so whatever was loaded may belong to another model.
            self.cache.evict_directory(directory)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the member without its loaded weights."""
        return type(self), (self.snapshot, self.key, self.task, self.cache)

    def _get_delegate(self, model_directory: Path) -> Member:
        with self._delegate_lock:
            if self._delegate and self._delegate[0] != model_directory:
                self.cache.evict_directory(self._delegate[0])
                self._delegate = None
            if not self._delegate:
                self._delegate = (model_directory, self._load_delegate(model_directory / MEMBERS_DIRECTORY / self.key))
            return self._delegate[1]

    def _load_delegate(self, directory: Path) -> Member:
        graph = self.graph if directory == self.directory else None
        self.graph = None
        if not (self.manifest.graph and self.cache.device in (None, "cpu") and find_spec("openvino")):
            return load_member(directory, self.task, self.cache)
        from foldwise.serving.openvino_runtime import OpenVinoMember  # An optional dependency.

        return OpenVinoMember(directory, self.task, self.manifest, graph, self.cache)
