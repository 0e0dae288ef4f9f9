"""Blank target cells (NaN): every model trains, and every metric scores, on the cells that exist."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from foldwise import Metric
from foldwise.config.members import TfidfConfig
from foldwise.config.plans import StackPlan
from foldwise.config.schema import BlendConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.custom_code import CustomCode
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.ensemble.blend import cross_fit_blend
from foldwise.ensemble.features import TOPIC_FEATURE, FeatureExtractor
from foldwise.ensemble.oof import OofPredictions
from foldwise.ensemble.stack import cross_fit_stack
from foldwise.neural.modeling.head import create_head
from foldwise.neural.training.targets import WeightedTargets
from foldwise.pipeline.distillation.transfer_set import mix_targets
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.scoring import Evaluator
from tests.support.tiny_models import make_reviews
from tests.support.training import cross_fit_member

TASK = RegressionTask(["a", "b"])
ONE_TARGET = RegressionTask(["a"])
PINBALL = CustomCode(
    "loss", "def loss(logits, targets): return ((targets - logits) * (0.9 - (targets < logits).float())).mean(1)"
)
WEIGHTED_MAE = "import foldwise\nmetric = foldwise.Metric(lambda y, p: abs(y - p).mean(0) @ [1, 3], False)"


def mask_cells(y_pred):
    """Blank a different third of each of the two targets."""
    return np.where(np.arange(len(y_pred))[:, None] % 3 == [0, 1], np.nan, y_pred)


@pytest.mark.parametrize("metric", ["rmse", "mae", "pearson", "spearman", "qwk"])
def test_metrics_and_thresholds_use_each_targets_labeled_rows(metric):
    rng = np.random.default_rng(0)
    complete_labels = rng.integers(1, 6, (60, 2)).astype(float)
    y_pred = complete_labels + rng.normal(size=complete_labels.shape)
    y_true = mask_cells(complete_labels)

    def compute_score(task, y_true, y_pred):
        evaluator = Evaluator(task, metric)
        return evaluator.score(
            y_true, y_pred, evaluator.apply_thresholds(y_pred, evaluator.tune_thresholds(y_true, y_pred))
        )

    expected = [
        compute_score(ONE_TARGET, y_true[rows, target, None], y_pred[rows, target, None])
        for target, rows in enumerate(np.isfinite(y_true).T)
    ]
    assert compute_score(TASK, y_true, y_pred) == pytest.approx(np.mean(expected))
    assert compute_score(TASK, y_true * [1, np.nan], y_pred) == pytest.approx(expected[0])


def test_custom_metric_gets_all_cells_unless_it_couples_targets():
    y_true = np.array([[np.nan, 9], [7, np.nan], [1, 2]])
    y_pred = np.zeros((3, 2))
    assert Metric(lambda y, p: np.median(abs(y - p), 0).mean()).evaluate(y_true, y_pred) == (4 + 5.5) / 2
    assert Metric(lambda y, p: abs(y - p).mean(0) @ [1, 3]).evaluate(y_true, y_pred) == 1 + 3 * 2


def test_blend_rejects_a_coupled_metric_without_complete_rows():
    y_true = np.where(np.arange(12)[:, None] % 2 == [0, 1], np.nan, 1.0)
    train_data = Dataset(pd.DataFrame({"fold": np.arange(12) % 3, "group": range(12)}), y_true)
    with pytest.raises(UserError, match="needs rows that have every target"):
        cross_fit_blend(
            Evaluator.from_metric(TASK, CustomCode("metric", WEIGHTED_MAE)),
            OofPredictions.from_dataset(train_data, {"a": np.ones((12, 2))}),
            BlendConfig(),
        )


def test_baseline_learns_each_target_from_its_labeled_rows(tmp_path):
    frame = make_reviews(120).assign(fold=np.arange(120) % 2)
    complete_labels = frame["score"].to_numpy(float)[:, None] * [1, -1]
    oof = cross_fit_member(TfidfConfig(), TASK, Dataset(frame, mask_cells(complete_labels)), tmp_path).values
    assert (np.square(oof - complete_labels).mean(0) < 0.7 * complete_labels.var(0)).all()


def test_targets_keep_partial_rows_and_head_scales_by_labeled_cells():
    targets = WeightedTargets.from_labels(
        TASK, TrainingConfig(), np.array([[1, np.nan], [3, 10], [np.nan, 30], [np.nan, np.nan]])
    )
    assert targets.weights.tolist() == [1, 1, 1, 0]
    head = create_head(4, TASK, TrainingConfig())
    head.initialize_from_targets(targets.values, targets.weights)
    assert (head.centre.tolist(), head.scale.tolist()) == ([2, 20], [1, 10])
    head.initialize_from_targets(targets.values[[0, 3]], targets.weights[[0, 3]])
    assert (head.centre.tolist(), head.scale.tolist()) == ([1, 0], [1, 1])


@pytest.mark.parametrize(
    "training_config", [TrainingConfig(), TrainingConfig.model_construct(loss=PINBALL)], ids=["mse", "custom"]
)
def test_head_loss_gives_blank_cells_no_gradient(training_config):
    head = create_head(4, TASK, training_config)
    complete_labels = torch.arange(6.0).reshape(3, 2)
    partial_labels = torch.tensor(mask_cells(complete_labels.numpy()))
    gradients = []
    for targets in (complete_labels, partial_labels):
        logits = torch.full((3, 2), 0.5, requires_grad=True)
        head.compute_loss(logits, targets, torch.ones(3)).backward()
        gradients.append(logits.grad)
    torch.testing.assert_close(gradients[1], gradients[0] * partial_labels.isfinite())


def test_head_loss_reads_no_tensor_values_on_the_host():
    # Meta tensors have no data, so a synchronization or a data-dependent shape raises.
    head = create_head(4, TASK, TrainingConfig()).to("meta")
    logits = torch.zeros(3, 2, device="meta")
    assert head.compute_loss(logits, logits, logits[:, 0]).shape == ()


@pytest.mark.parametrize("metric", ["rmse", "qwk"])
def test_blend_and_stack_improve_without_a_complete_row(metric):
    rng = np.random.default_rng(0)
    complete_labels = rng.integers(1, 6, (300, 2)).astype(float)
    members = {key: complete_labels + rng.normal(size=complete_labels.shape) for key in ("a", "b")}
    features = pd.DataFrame(complete_labels).add_prefix("feature ").assign(**{TOPIC_FEATURE: np.arange(300) % 4})
    y_true = np.where(np.arange(300)[:, None] % 2 == [0, 1], np.nan, complete_labels)
    oof = OofPredictions.from_dataset(
        Dataset(pd.DataFrame({"fold": np.arange(300) % 3, "group": range(300)}), y_true), members, features
    )
    # Some inner fits see no label of the second target.
    oof = replace(oof, y_true=np.where((oof.fold_ids == 0)[:, None], complete_labels * [1, np.nan], y_true))
    evaluator = Evaluator(TASK, metric)
    blend_result, _ = cross_fit_blend(evaluator, oof, BlendConfig(per_target=True))
    stack_result, predictions = cross_fit_stack(
        oof, FeatureExtractor(), blend_result, StackPlan(stack={"trees": 20, "lr": 0.3}, seed=0)
    )
    scores = [blend_result.scores["a"], blend_result.scores["blend"], stack_result.scores["final"]]
    assert (np.diff(list(map(evaluator.metric.to_loss, scores))) < 0).all()
    assert np.isfinite(predictions["final"]).all()


def test_distillation_targets_take_the_prediction_in_blank_cells():
    assert mix_targets(np.array([[4, np.nan]]), np.array([[2.0, 7.0]]), 0.5).tolist() == [[3, 7]]
