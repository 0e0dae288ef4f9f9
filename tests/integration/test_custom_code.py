"""The custom pooling head, loss and metric of docs/extending.md."""

import re

import numpy as np
import pytest

from foldwise import Predictor, UserError
from tests.support.project import REMOVE, ROOT
from tests.support.tiny_models import make_reviews


def test_documented_custom_pooling_loss_and_metric_run(project):
    manual = (ROOT / "docs/extending.md").read_text()
    code, settings = (re.search(f"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("python", "yaml"))
    (project.root / "stages/custom.py").write_text(code)
    project.set_params({"data.task": "regression", "data.target": "score", "blend.baseline": False, "rounds": {}})
    project.set_params(
        {"members.b": REMOVE, "mlm.epochs": 0} | dict(line.split(": ") for line in settings.splitlines())
    )
    project.repro()
    errors = np.abs(project.predictions["score"] - make_reviews(40, seed=1)["score"])
    assert project.scores["holdout"]["final"] == pytest.approx(errors.median(), abs=1e-5)

    with pytest.raises(UserError, match="--trust-code"):
        Predictor.load(project.root / "models/final")
    (project.root / "stages/custom.py").write_text(code.replace('"none"', '"none", delta=0.1'))
    trusted = Predictor.load(project.root / "models/final", trust_code=True)
    assert "pool.score.weight" in str(
        (project.root / "models/final/members/finetune/a/fold0/head.safetensors").read_bytes()
    )
    np.testing.assert_allclose(trusted.predict(make_reviews(40, seed=1))["score"], project.predictions["score"])

    before = project.scores["cv"]["finetune"]["a"]
    assert {"finetune@a", "mlm@a", "baseline"} & project.repro() == {"finetune@a"}
    assert project.scores["cv"]["finetune"]["a"] != before
