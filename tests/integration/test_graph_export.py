"""Export of a member as an ONNX or int8 graph."""

import numpy as np
import pandas as pd
import pytest

from foldwise.config.members import MemberRole, NetworkConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.custom_code import CustomCode
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.members.base import TrainingContext, create_trainer, load_member
from foldwise.members.cross_fit import fit_all_rows
from foldwise.serving.onnx_export import export_graphs
from foldwise.serving.openvino_runtime import OpenVinoMember
from foldwise.tasks.regression import RegressionTask
from tests.support.planning import build_project_plans, create_planning_project
from tests.support.single_models import save_xlnet_backbone
from tests.support.tiny_models import make_reviews, save_backbone

TASK = RegressionTask(["score"])


def train_member(backbone, training_config, frame, directory):
    context = TrainingContext(MemberRole(stage="distill", round="distill"), TASK, frame, backbone)
    trainer = create_trainer(NetworkConfig(training=training_config), context)
    fit_all_rows(trainer, Dataset(frame, frame[["score"]].to_numpy()), directory)


def predict_saved_member(directory, frame):
    """Predict with the member's graph if it has one, and otherwise with torch."""
    member = load_member(directory, TASK)
    if member.manifest.graph:
        member = OpenVinoMember(directory, TASK, member.manifest, None)
    return member.predict(frame).values


@pytest.mark.parametrize("family", ["bert", "roberta", "deberta-v2", "modernbert", "xlnet"])
def test_export_graphs_matches_torch_and_drops_int8_beyond_its_tolerance(tmp_path, family, capsys):
    data = make_reviews(40)
    directory = tmp_path / "member"
    training_config = TrainingConfig(max_length=32, precision="fp32", head_lr=0.03, epochs=1)
    backbone = save_backbone(tmp_path / "b", family)
    if family == "xlnet":
        backbone = save_xlnet_backbone(tmp_path / "xlnet")
        training_config = training_config.model_copy(update={"pooling": "first"})
    train_member(backbone, training_config, data, directory)
    texts = pd.DataFrame({"text": ["", "good " * 40, *data["text"]]})
    expected = predict_saved_member(directory, texts)
    export_graphs(directory, TASK, data, 1e-6 if family == "bert" else 0, unseen_texts=make_reviews(32, seed=1))
    assert ("on unseen texts, so it is dropped" in capsys.readouterr().err) == (family == "bert")
    assert [path.name for path in directory.glob("model.*")] == ["model.onnx"]
    np.testing.assert_allclose(predict_saved_member(directory, texts), expected, atol=1e-4)
    np.testing.assert_allclose(predict_saved_member(directory, texts[:1]), expected[:, :1], atol=1e-4)


def test_export_graphs_keeps_the_weights_of_a_head_that_cannot_be_exported(backbone, tmp_path, capsys):
    source = """
import torch
class Branching(torch.nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
    def forward(self, hidden_states, mask):
        return hidden_states[:, 0] if hidden_states.sum() > -1e9 else hidden_states[:, 1]
"""
    data = make_reviews(20)
    directory = tmp_path / "member"
    training_config = TrainingConfig(max_length=32, precision="fp32", epochs=1, pooling=CustomCode("Branching", source))
    train_member(backbone, training_config, data, directory)
    expected = predict_saved_member(directory, data)
    export_graphs(directory, TASK, data, int8_tolerance=0.05)
    assert "cannot be exported as ONNX" in capsys.readouterr().err
    np.testing.assert_array_equal(predict_saved_member(directory, data), expected)


@pytest.mark.parametrize(
    ("expression", "is_exportable"),
    [
        ("(states * mask[..., None]).sum(1)", True),
        ("self.lstm(states)[0].amax(1)", True),
        ("states[:, 0] if states.sum() > 0 else states[:, 1]", False),
        ("sum(states[:, index] for index in range(states.shape[1]))", False),
    ],
)
def test_plan_rejects_a_distilled_head_that_cannot_be_exported(tmp_path_factory, expression, is_exportable):
    project = create_planning_project(tmp_path_factory)
    (project.root / "stages/custom.py").write_text(f"""
import torch
class Pooling(torch.nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.lstm = torch.nn.LSTM(hidden_size, 4, batch_first=True)
    def forward(self, states, mask):
        return {expression}
""")
    project.set_params({"distill": {"backbone": "tiny", "pooling": "custom.Pooling"}})
    if is_exportable:
        assert build_project_plans(project)["distill"].distillation.training.pooling.name == "Pooling"
    else:
        with pytest.raises(UserError, match=r"distill.pooling: custom.Pooling cannot be exported.*pooling: mean"):
            build_project_plans(project)
