"""The mapping from a sample submission's columns to predictions."""

import pytest

from foldwise import UserError
from foldwise.data.submission import map_submission_columns
from foldwise.tasks.classification import ClassificationTask


@pytest.mark.parametrize(
    ("header", "metric", "expected"),
    [
        ("qid,prediction", "f1", [None, "liked"]),
        ("qid,liked", "auc", [None, "prob_yes"]),
        ("qid,Yes,No", "log_loss", [None, "prob_yes", "prob_no"]),
        ("qid,yes,perhaps", "log_loss", "predicts nothing called 'perhaps'"),
    ],
)
def test_map_submission_columns_matches_or_rejects_each_column(tmp_path, header, metric, expected):
    (tmp_path / "sample.csv").write_text(header + "\n")
    arguments = (tmp_path / "sample.csv", ClassificationTask(["liked"], ["no", "yes"]), metric, "qid")
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            map_submission_columns(*arguments)
    else:
        assert list(map_submission_columns(*arguments).values()) == expected


def test_map_submission_columns_requires_a_known_positive_class(tmp_path):
    (tmp_path / "sample.csv").write_text("id,y\n")
    task = ClassificationTask(["y"], ["hate", "normal"], ordered=False)
    with pytest.raises(UserError, match="either class"):
        map_submission_columns(tmp_path / "sample.csv", task, "auc", "id")
