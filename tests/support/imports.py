"""Prepared rows for the tests of `imports`, without a pipeline."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.imports import ImportConfig
from foldwise.config.plans import PreparePlan
from foldwise.data.prepare import PreparedData, prepare_data
from foldwise.importing.loader import load_import
from foldwise.members.base import load_member
from foldwise.members.manifest import MEMBER_MANIFEST_FILE
from foldwise.planning.imports import plan_import
from foldwise.tasks.kinds import TASK_CLASSES
from tests.support.tiny_models import make_reviews


@dataclass(frozen=True)
class ImportFixture:
    raw: Path
    plan: PreparePlan
    prepared: PreparedData

    @classmethod
    def create(cls, raw, train=None, test=None, seed=0, only_folds=(), **data):
        """Write both tables to `raw`, and prepare them with the keys in `data`."""
        raw.mkdir(exist_ok=True)
        (make_reviews(60) if train is None else train).to_csv(raw / "train.csv", index=False)
        (make_reviews(20, seed=1) if test is None else test).to_csv(raw / "test.csv", index=False)
        data = {"task": "classification", "id": "id", "text": "text", "target": "mood"} | data
        data |= {"train": "train.csv", "test": "test.csv"}
        metric = TASK_CLASSES[data["task"]].default_metric
        plan = PreparePlan(data=data, folds=3, seed=seed, metric=metric, only_folds=list(only_folds))
        return cls(raw, plan, prepare_data(plan, raw))

    def make_tables(self):
        """Return an OOF table and a test table, with predictions near the labels under the default column names."""
        task = self.prepared.task
        rng = np.random.default_rng(0)
        tables = []
        for data in (self.prepared.train, self.prepared.test):
            values = task.apply_activation(2 * np.nan_to_num(data.values) - 1 + rng.normal(0, 0.5, data.values.shape))
            keys = data.frame.filter(["id", "fold"]).reset_index(drop=True)
            tables.append(keys.join(pd.DataFrame(values, columns=task.output_names)))
        return tables

    def load(self, **config):
        plan = plan_import("x", ImportConfig(**config), self.plan)
        return load_import(plan, self.raw, self.prepared.task, self.prepared.train, self.prepared.test)

    def load_tables(self, oof, test, **config):
        oof.to_csv(self.raw / "oof.csv", index=False)
        test.to_csv(self.raw / "predictions.csv", index=False)
        return self.load(oof="oof.csv", test="predictions.csv", **config)

    def save_member(self, imported):
        """Save the result of `load` as the stage does, and return it as a `Member`."""
        directory = self.raw.parent / "imported-member"
        imported.save_files(directory)
        imported.manifest.save(directory / MEMBER_MANIFEST_FILE)
        return load_member(directory, self.prepared.task)
