"""A small regression data set, and helpers that train on it."""

from functools import partial

import numpy as np

from foldwise.config.members import MemberRole, NetworkConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.dataset import Dataset
from foldwise.members.base import TrainingContext, create_trainer, load_member
from foldwise.members.cross_fit import cross_fit, get_fold_pseudo_labels
from foldwise.neural.modeling.loading import load_backend_tokenizer
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.training.targets import WeightedTargets
from foldwise.neural.training.trainer import seed_rngs, train_model
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.regression import RegressionTask
from tests.support.tiny_models import make_reviews

REGRESSION_TASK = RegressionTask(["score"])
CLASSIFICATION_TASK = ClassificationTask(["y"], ["no", "Yes"])
REVIEWS = make_reviews(48).assign(fold=np.arange(48) % 2)
TRAIN_DATA = Dataset(REVIEWS[["id", "text", "fold"]], REVIEWS[["score"]].to_numpy())


def make_training_config(config_class=TrainingConfig, **changes):
    return config_class(**{"max_length": 32, "precision": "fp32", "lr": 0.01, "head_lr": 0.03, "seed": 0} | changes)


def build_examples(backbone, frame=REVIEWS, max_length=32, **changes):
    training_config = make_training_config(max_length=max_length, **changes)
    return ExampleBuilder(load_backend_tokenizer(backbone), training_config).build_examples(frame)


def train_on_gold_labels(model, examples, training_config):
    targets = WeightedTargets.from_labels(REGRESSION_TASK, training_config, TRAIN_DATA.values)
    train_model(model, examples, targets.attach_targets, training_config, seed_rngs(0), "test")
    return model


def cross_fit_member(config, task, train_data, directory, checkpoint=None, external_frame=None, pseudo_labels=None):
    """Train a member of any kind in `directory`, and return its out-of-fold predictions."""
    role = MemberRole(stage="finetune", round="finetune", name=directory.name)
    trainer = create_trainer(config, TrainingContext(role, task, train_data.frame, checkpoint, external_frame))
    get_pseudo_labels = None
    if pseudo_labels is not None:
        get_pseudo_labels = partial(get_fold_pseudo_labels, pseudo_labels, external_frame)
    return cross_fit(trainer, train_data, directory, get_pseudo_labels=get_pseudo_labels)


def cross_fit_network(backbone, task, train_data, training_config, directory, schedule=None, **student_inputs):
    config = NetworkConfig(training=training_config, schedule=schedule)
    return cross_fit_member(config, task, train_data, directory, backbone, **student_inputs)


def predict_member(directory, task, frame):
    """Return folds x rows x outputs."""
    return load_member(directory, task).predict(frame).values
