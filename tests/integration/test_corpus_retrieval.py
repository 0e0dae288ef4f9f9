"""The `corpus` stage with a retriever."""

import numpy as np
import pandas as pd

from foldwise.neural.retrieval import compute_round_robin_ranks
from tests.support.tiny_models import make_reviews


def test_round_robin_ranks_give_each_query_its_nearest_candidate_first():
    candidates = np.array([[1, 0.01], [1, 0.02], [-1, -1], [0.5, 1], [1, 0.03]])
    assert compute_round_robin_ranks(np.eye(2), candidates).tolist()[::3] == [0, 1]
    assert compute_round_robin_ranks(np.eye(2), candidates).argmax() == 2


def test_corpus_stage_retrieves_texts_similar_to_training_texts(project):
    rng = np.random.default_rng(0)
    unrelated_texts = [" ".join(rng.choice(["[", "]", "unknown"], 12)) + f" {number}" for number in range(80)]
    project.write("external.csv", pd.DataFrame({"text": [*unrelated_texts, *make_reviews(20, seed=2)["text"]]}))
    project.set_params({"corpus": {"size": 20, "retriever": "tiny", "cut": False}})
    project.repro("corpus")
    texts = pd.read_parquet(project.root / "data/corpus/external.parquet")["text"]
    assert len(texts) == 20
    assert texts.isin(unrelated_texts).sum() <= 2
