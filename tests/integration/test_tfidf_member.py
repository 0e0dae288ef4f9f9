"""The tf-idf member with many classes, and what its saved files reveal about the training text."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.utils import murmurhash3_32

from foldwise.config.members import TfidfConfig
from foldwise.core.dataset import Dataset
from foldwise.members.kinds.tfidf import HASH_BUCKET_COUNT
from foldwise.tasks.classification import ClassificationTask
from tests.support.project import ROOT
from tests.support.training import REGRESSION_TASK, cross_fit_member, predict_member


def build_task(class_count):
    return ClassificationTask(["y"], [f"class {index}" for index in range(class_count)])


@pytest.mark.parametrize(("class_count", "rows_per_class"), [(30, 4), (1000, 2)])
def test_tfidf_finds_each_class_keyword(tmp_path, class_count, rows_per_class):
    rng = np.random.default_rng(0)
    keywords = ["".join(letters) for letters in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (class_count, 8))]
    labels = np.repeat(np.arange(class_count), rows_per_class)
    texts = [" ".join([keywords[label], *(f"w{word}" for word in rng.integers(50, size=5))]) for label in labels]
    frame = pd.DataFrame({"id": range(len(labels)), "text": texts, "fold": np.arange(len(labels)) % 2})
    task = build_task(class_count)
    oof = cross_fit_member(TfidfConfig(), task, Dataset(frame, np.eye(class_count)[labels]), tmp_path).values
    assert (oof.argmax(1) == labels).mean() > 0.95
    assert (tmp_path / "fold0.safetensors").stat().st_size < 10e6
    reloaded = predict_member(tmp_path, task, frame[::2])[0]
    np.testing.assert_allclose(reloaded, oof[::2], rtol=1e-5)


def test_tfidf_gives_many_classes_probabilities_for_blank_texts_and_absent_classes(tmp_path):
    frame = pd.DataFrame({"id": range(24), "text": "", "fold": np.arange(24) % 2})
    oof = cross_fit_member(
        TfidfConfig(), build_task(12), Dataset(frame, np.eye(12)[np.arange(24) // 4]), tmp_path
    ).values
    np.testing.assert_allclose(oof[:, :6], 1 / 6, rtol=1e-4)


def test_docs_warn_that_a_hash_lookup_reveals_training_words(tmp_path):
    frame = pd.DataFrame({"id": range(8), "text": ["call zorblax", "call quuxley"] * 4, "fold": np.arange(8) // 4})
    cross_fit_member(TfidfConfig(), REGRESSION_TASK, Dataset(frame, np.arange(8.0)[:, None]), tmp_path)
    stored_columns = load_file(tmp_path / "fold0.safetensors")["columns"]
    guesses = ["zorblax", "quuxley", "absent"]
    confirmed_words = [word for word in guesses if abs(murmurhash3_32(word)) % HASH_BUCKET_COUNT in stored_columns]
    assert confirmed_words == ["zorblax", "quuxley"]
    assert "anyone can hash a guess" in " ".join((ROOT / "docs/shipping.md").read_text().split())
