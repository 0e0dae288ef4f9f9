"""Recurrent members on static word vectors."""

from contextlib import chdir

import numpy as np
import pytest

from foldwise import Predictor
from foldwise.core.dataset import Dataset
from foldwise.core.files import read_json
from tests.support.cli import run_cli
from tests.support.project import REMOVE
from tests.support.tiny_models import BAD, GOOD, make_reviews, save_vectors


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_recurrent_member_gives_the_informative_vector_file_the_highest_weight(project, cell):
    files = ["noise.txt", "signal.vec.gz", "other.txt.gz"]
    for seed, name in enumerate(files):
        save_vectors(project.raw / name, name.startswith("signal"), seed=seed, header="vec" in name)
    project.write("train.csv", make_reviews(300))
    project.set_params(
        {"members": {"a": {"vectors": files, "cell": cell, "width": 8}}, "lr": REMOVE, "blend.baseline": False}
    )
    project.repro()
    weights = read_json(project.root / "metrics/details.json")["vector_weights"]["finetune/a"]
    assert list(weights) == ["fold 1", "fold 2", "fold 3", "mean"]
    assert {max(by_file, key=by_file.get) for by_file in weights.values()} == {"signal.vec.gz"}
    assert weights["mean"]["signal.vec.gz"] > 0.4
    assert weights["fold 1"] != weights["fold 2"]
    assert min(project.scores["holdout"]["final"], project.scores["cv"]["student1"]["a"]) > 0.9
    texts = [f"{words[0].upper()} unknown {words[1]}!" for words in (GOOD, BAD)] + ["", "ba " * 50]
    predictor = Predictor.load(project.root / "models/final")
    assert predictor.predict(texts)["liked"].tolist()[:2] == ["yes", "no"]
    assert predictor.predict(texts[:1])["prob_yes"][0] == pytest.approx(
        predictor.predict(texts)["prob_yes"][0], abs=1e-5
    )


def test_recurrent_member_ignores_vector_scale_and_top_level_lr(project):
    oof_values = []
    for scale, lr in ((1, 0.01), (64, 1e-6)):
        save_vectors(project.raw / "a.txt", True, size=5, scale=scale)
        save_vectors(project.raw / "b.txt", False, size=12)
        project.set_params({"members.c": {"vectors": ["a.txt", "b.txt"], "width": 4}, "lr": lr})
        project.repro("finetune@c")
        oof_values.append(Dataset.load(project.root / "data/oof/members/finetune/c.parquet").values)
    np.testing.assert_allclose(*oof_values, atol=1e-4)
    with chdir(project.root):
        assert "finetune@c" in run_cli("check")
