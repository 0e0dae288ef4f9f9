"""A dry run of the `prepare`, `imports` and `corpus` stages, which validates the data and writes nothing."""

__lazy_modules__ = ["foldwise.importing.loader"]

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from foldwise.config.plans import CorpusPlan, ImportPlan, PreparePlan
from foldwise.core.columns import get_document_indices
from foldwise.data.corpus import build_external_corpus
from foldwise.data.prepare import PreparedData, prepare_data
from foldwise.importing.loader import load_import


@dataclass(frozen=True)
class ProjectData:
    prepared: PreparedData
    external: pd.DataFrame
    """As many rows of the corpora as retrieval would keep."""
    candidate_count: int
    """The number of rows that retrieval would select from."""
    seconds: float
    """The duration of the dry run."""


def load_project_data(
    prepare_plan: PreparePlan, corpus_plan: CorpusPlan, raw_directory: Path, import_plans: Iterable[ImportPlan] = ()
) -> ProjectData:
    start_time = time.perf_counter()
    prepared = prepare_data(prepare_plan, raw_directory)
    for plan in import_plans:
        load_import(plan, raw_directory, prepared.task, prepared.train, prepared.test)
    candidates = build_external_corpus(corpus_plan, raw_directory, prepared.texts, prepared.test.frame)
    external = candidates[get_document_indices(candidates) < corpus_plan.corpus.size]
    return ProjectData(prepared, external, len(candidates), time.perf_counter() - start_time)
