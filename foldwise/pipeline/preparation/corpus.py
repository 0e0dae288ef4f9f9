"""The `corpus` stage."""

__lazy_modules__ = ["foldwise.neural.retrieval"]

from functools import partial

import pandas as pd

from foldwise.config.plans import CorpusPlan
from foldwise.core.dataset import save_frame
from foldwise.core.paths import ProjectPaths
from foldwise.data.corpus import build_external_corpus, build_mlm_corpus
from foldwise.data.inputs import INPUT_READERS
from foldwise.neural.retrieval import rank_by_similarity


def build_corpora(paths: ProjectPaths, plan: CorpusPlan) -> None:
    train_texts = pd.read_parquet(paths.train_texts)
    test_texts = pd.read_parquet(paths.test_texts)
    ranking = partial(rank_by_similarity, plan.retrieval, paths.raw) if plan.retrieval else None
    external = build_external_corpus(plan, paths.raw, train_texts, test_texts, ranking, paths.generated_corpus)
    save_frame(INPUT_READERS[plan.row_unit].build_member_rows(external), paths.external_corpus)
    save_frame(build_mlm_corpus(train_texts, external), paths.mlm_corpus)
