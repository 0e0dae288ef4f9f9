"""A new member kind needs one module and its configuration class, and no other change."""

import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest

from foldwise import Predictor
from foldwise.config.members import get_kind_config_classes
from foldwise.core.base_config import BaseConfig
from foldwise.core.files import read_json
from tests.support.project import ROOT
from tests.support.tiny_models import make_reviews


@pytest.fixture
def toy_kind(monkeypatch):
    spec = spec_from_file_location("foldwise.members.kinds.toy", ROOT / "tests/support/toy_kind.py")
    module = module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    yield
    # This removes it from `MemberKindConfig.__subclasses__()` without depending on garbage collection.
    module.ToyConfig.__bases__ = (BaseConfig,)
    assert "toy" not in get_kind_config_classes()


@pytest.mark.usefixtures("toy_kind")
def test_toy_kind_reaches_the_blend_the_export_and_the_report(project):
    # A project needs one network. This one does not learn, so the final model must use the toy member.
    members = {"words": {"kind": "toy", "smoothing": 2}, "a": {"backbone": "tiny"}}
    project.set_params({"members": members, "lr": 1e-9, "head_lr": 1e-9, "epochs": 1, "mlm.epochs": 0})
    project.set_params({"blend.baseline": False, "rounds": {}})
    project.repro()

    assert read_json(project.root / "data/plan/finetune/words.json")["config"]["smoothing"] == 2
    assert min(project.scores["cv"]["blend"], project.scores["cv"]["finetune"]["words"]) > 0.7
    predictor = Predictor.load(project.root / "models/final")
    assert predictor.members["finetune/words"].manifest.kind == "toy"
    predictions = predictor.predict(make_reviews(40, seed=1))
    assert predictions["prob_yes"].tolist() == pytest.approx(project.predictions["prob_yes"].tolist(), abs=1e-5)
    assert "finetune/words" in (project.root / "metrics/report.html").read_text()
