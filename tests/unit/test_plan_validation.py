"""The errors that invalid settings, files and backbones produce."""

import pytest

from foldwise.core.errors import UserError
from foldwise.planning.params_loader import SettingLocation
from tests.support.planning import REGRESSION, build_project_plans, create_planning_project, update_backbone_config
from tests.support.project import REMOVE

TFIDF_MEMBER = {"members.t": {"kind": "tfidf"}}


@pytest.fixture
def project(tmp_path_factory):
    return create_planning_project(tmp_path_factory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 2}, r"line \d+: epoch: unknown key. Did you mean 'epochs'"),
        ({"learning_rate": 2}, "learning_rate: unknown key. Did you mean 'lr'"),
        ({"optimizer": "sgd"}, "optimizer: unknown key. Remove it, or look it up in foldwise's docs/settings.md.$"),
        ({"members.a.lrr": 2}, r"line \d+: members.a.lrr: unknown key. Did you mean 'lr'"),
        ({"members.a.mlm": {"epocs": 0}}, "members.a.mlm.epocs: unknown key. Did you mean 'epochs'"),
        ({"data.target": REMOVE, "data.taget": "y"}, "data.taget: unknown key. Did you mean 'target'"),
        ({"data.text": REMOVE}, "data.text: this key is required"),
        ({"lr": "fast"}, "line 3: lr: must be a valid number, got 'fast'"),
        ({"folds": 1}, "line 1: folds: must be greater than or equal to 2, got '1'"),
        ({"mlm": False}, "mlm: must be a mapping, got 'false'"),
        ({"metric": "rmse"}, "metric: rmse does not score classification"),
        ({"members.a;b": {"backbone": "tiny"}}, "members.a;b: .* only letters"),
        (
            {"members.a.backbone": "nobody/nothing"},
            "members.a.backbone: 'nobody/nothing' is not a directory.*Check the name",
        ),
        ({"members.a.backbone": "/models/bert"}, "members.a.backbone: .*outside data/raw/"),
        ({"members.a.revision": "v1"}, "has no revisions"),
        ({"max_length": 65}, "max_length: must be at most 64, the maximum sequence length of tiny, got 65"),
        ({"data.train": "trian.csv"}, "data.train: data/raw/trian.csv does not exist.*Did you mean 'train.csv'"),
        ({"data.external": "../corpus.csv"}, "data.external: .*outside data/raw/"),
        ({"data.text": "liked"}, "data.text: column 'liked' is also the target"),
        ({"students": ["c"]}, "students: 'c' is not a member"),
        ({"refit": ["c"]}, "refit: 'c' is not a member"),
        ({"distill": {"backbone": "tiny", "epoch": 1}}, "distill.epoch: unknown key. Did you mean 'epochs'"),
        (
            {"distill": {"backbone": "tiny", "passes": 3}, "data.context": "mood", "data.external": []},
            "distill.passes: .*no corpus",
        ),
        ({"pooling": "max"}, "pooling: must be 'mean', 'first', .* or custom.NAME.* got 'max'"),
        ({"loss": "custom.huber"}, "loss: stages/custom.py does not define 'huber'"),
        ({"students": []}, "students: must not be empty"),
        (
            {"rounds": {"student1": "student2", "student2": "finetune"}},
            "rounds.student1: must be an earlier round, got 'student2'",
        ),
        ({"rounds": {"final": "finetune"}}, "rounds.final: this name is reserved"),
        ({"members.a.lr": 0.1}, "line 3: lr: every neural network overrides it"),
        ({"members.b.student": {"lr": 0.1}}, "members.b.student: b is not in students"),
        ({"student": {"schedule": "concat", "pseudo_epochs": 2}}, "student.pseudo_epochs: .*Remove it"),
        ({"student": {"schedule": "two_stage", "pseudo_weight": 2}}, "student.pseudo_weight: .*has no effect"),
        ({"span_encoding": "markers"}, "span_encoding: data.spans is not set"),
        ({"members.a.context_tokens": 5}, "members.a.context_tokens: data.context is empty"),
        ({"data.context": ["mood", "stars"], "context_tokens": 5}, "context_tokens: must have one number for each"),
        ({"data.context": "mood", "context_tokens": 60}, "context_tokens: .* needs 70 tokens.* max_length is 64"),
        ({"data.context": "Liked"}, "data.context: column 'Liked' is also the target"),
        ({"data.numbers": "liked"}, "data.numbers: column 'liked' is also the target"),
        ({"data.numbers": "stars", "stack.trees": 0}, "data.numbers: only the stacker reads it"),
        ({"data.spans": {"document": "id", "start": "stars"}}, "data.spans: offsets require both"),
        ({"data.spans": {"document": "id", "colum": "x"}}, "data.spans.colum: unknown key. Did you mean 'column'"),
        ({"data.external": [{"path": "external.csv", "wieght": 2}]}, "wieght: unknown key. Did you mean 'weight'"),
        ({"data.external": [{"path": "external.csv", "weight": 2}]}, "weight: there is one corpus"),
        ({"window_overlap": 0.5}, "window_overlap: long_texts is ends"),
        ({"mlm.awp_start": 0.5}, "mlm.awp_start: awp is 0"),
        ({"mlm.mask_run": [5, 2]}, "mlm.mask_run: must be .minimum, maximum., got .5, 2."),
        ({"focal_gamma": 1}, "focal_gamma: the loss is not focal"),
        ({"class_weights": "even"}, "class_weights: must be 'balanced' or weights.* got 'even'"),
        ({"frozen_layers": 3}, "frozen_layers: must be at most 2, the layer count of tiny, got 3"),
        (
            {"frozen_layers": 1, "members.b.reinit_layers": 2},
            "members.b.reinit_layers: must be at most 1, .* unfrozen layers",
        ),
        ({"members.a.cell": "gru"}, "members.a.cell: a has no `vectors`"),
        ({"members.c": {"seed": 1}}, "members.c.backbone: this key is required"),
        ({"members.c": {"vectors": "train.csv"}}, "members.c.vectors: data/raw/train.csv, line 1"),
        ({"probes.p": {"model": "svr", "member": "a"}}, "probes.p.model: svr does not support classification"),
        ({"probes.p": {"model": "logistic"}}, "probes.p: must have exactly one of"),
        ({"pseudo_label": {"teachers": {"a": 1}, "keep_agreed": 0.5}}, "keep_agreed: no round has two teachers"),
        ({"blend.per_target": True}, "blend.per_target: there is one target"),
        ({"members.t": {"kind": "tfdif"}}, r"line \d+: members.t.kind: must be 'tfidf'.* or absent .* got 'tfdif'"),
        ({"members.a.kind": "network"}, "members.a.kind: must be 'tfidf'.* or absent for a neural network"),
        ({"members.t": {"kind": ["tfidf"]}}, "members.t.kind: must be 'tfidf'"),
        ({"members.t": {"kin": "tfidf"}}, "members.t.kin: unknown key. Did you mean 'kind'"),
        ({"members.t": {"kind": "tfidf", "lr": 1}}, "members.t.lr: unknown key for `kind: tfidf`. Choose .*'c'"),
        ({"members.t": {"kind": "tfidf", "c": 0}}, "members.t.c: must be greater than 0, got '0'"),
        ({"members.t": "tfidf"}, "members.t: must be a mapping, got 'tfidf'"),
        ({"members": {"a": {"kind": "tfidf"}}}, "members: at least one member must have `backbone`"),
        (TFIDF_MEMBER | {"students": ["t"]}, "students: must name a neural network, got 't' with `kind: tfidf`"),
        (TFIDF_MEMBER | {"refit": ["t"]}, "refit: must name a neural network.*Choose from 'a', 'b'"),
        (TFIDF_MEMBER | {"pseudo_label": {"teachers": {"t": 1}, "meta": {}}}, "meta: needs a neural network"),
        (TFIDF_MEMBER | {"probes.p": {"model": "logistic", "member": "t"}}, "p.member: must name a neural network"),
        (TFIDF_MEMBER | {"members.a.lr": 0.1}, "lr: every neural network overrides it"),
        (TFIDF_MEMBER | {"members.b": REMOVE, "pseudo_label.keep_agreed": 0.5}, "no round has two teachers"),
        ({"data.task": "ranking"}, "data.task: must be 'regression', 'classification'.*, got 'ranking'"),
        ({"data.text": ["a", "b", "c"]}, "data.text: must be one column or two different ones, got .*data.context"),
        ({"data.target": []}, r"data.target: must have at least 1 item, got \[\]"),
        ({"data.encoding": "nothing"}, "data.encoding: must be a Python text codec.*got 'nothing'"),
        ({"data.external": {"pth": "external.csv"}}, "pth: unknown key. Did you mean 'path'"),
        ({"probes.p": {"modl": "logistic"}}, "probes.p.modl: unknown key. Did you mean 'model'"),
        ({"pseudo_label.meta": {"epoch": 1}}, "pseudo_label.meta.epoch: unknown key. Did you mean 'epochs'"),
        ({"students": ["a", "a"]}, "students: must not contain duplicates"),
        ({"class_weights": {"yes": 0}}, "class_weights.yes: must be greater than 0, got '0'"),
        (REGRESSION | {"loss": "focal"}, "loss: focal loss requires classes"),
        (REGRESSION | {"data.classes": ["a", "b"]}, "data.classes: regression has no classes"),
        (REGRESSION | {"class_weights": "balanced"}, "class_weights: regression has no classes"),
        (REGRESSION | {"blend.match_priors": True}, "match_priors: regression has no classes"),
        (REGRESSION | {"pseudo_label.keep_confident": 0.5}, "keep_confident: regression has no class probabilities"),
        (REGRESSION | {"probes.p": {"model": "logistic", "member": "a"}}, "logistic does not support regression"),
    ],
)
def test_invalid_setting_is_rejected_with_location_and_hint(project, changes, message):
    project.set_params(changes)
    with pytest.raises(UserError, match=rf"^params\.yaml.*{message}") as caught:
        build_project_plans(project)
    assert isinstance(caught.value.args[0], SettingLocation)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("Metric(max, task_kinds=('regression',))", "custom.score does not score classification.*task_kinds"),
        ("max", "custom.score must be a foldwise.Metric, got builtin_function"),
    ],
)
def test_invalid_custom_metric_is_rejected(project, definition, message):
    (project.root / "stages/custom.py").write_text(f"from foldwise import Metric\nscore = {definition}\n")
    project.set_params({"metric": "custom.score"})
    with pytest.raises(UserError, match=f"line 2: metric: {message}"):
        build_project_plans(project)


@pytest.mark.parametrize(
    ("name", "message"), [("tokenizer.json", "no tokenizer files"), ("model.safetensors", "no weights")]
)
def test_backbone_with_missing_file_is_rejected(project, name, message):
    (project.raw / "tiny" / name).unlink()
    with pytest.raises(UserError, match=message):
        build_project_plans(project)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_backbone_with_truncated_file_is_rejected(project, name):
    path = project.raw / "tiny" / name
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        build_project_plans(project)


def test_backbone_with_remote_code_is_rejected(project):
    update_backbone_config(project, auto_map={"AutoModel": "custom.Model"})
    with pytest.raises(UserError, match="needs remote code"):
        build_project_plans(project)


def test_backbone_behind_directory_symlink_is_rejected(project):
    (project.raw / "linked").symlink_to(project.raw / "tiny")
    project.set_params({"members.a.backbone": "linked"})
    with pytest.raises(UserError, match="link to a directory"):
        build_project_plans(project)
