"""An SVR, ridge or logistic regression on an encoder's embeddings.

A frozen encoder embeds each row once. A fine-tuned member's encoders saw labels and differ by fold, so the model of
fold k is fitted on the embeddings of encoder k, and on that encoder's training rows.
"""

import shutil
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

from foldwise.config.members import ResolvedProbeConfig
from foldwise.core.arrays import Arrays, FloatArray
from foldwise.members.base import FoldData, MemberTrainer, TrainingContext, load_member
from foldwise.members.linear import LOGISTIC_FITTERS, fit_ridge, run_fold_arrays, save_fold_arrays
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.members.neural_base import BaseNeuralMember
from foldwise.neural.checkpoints import VALIDATION_FILE, get_checkpoint_directories
from foldwise.neural.inference import load_cache_entry
from foldwise.neural.tokenization.examples import Example
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.neural.training.targets import WeightedTargets

KERNEL_CHUNK_SIZE = 1000
# For embeddings whose mean squared norm is 1.
RBF_GAMMA = 0.5
LOGISTIC_C = 10.0
RIDGE_ALPHAS = np.logspace(-2, 2, 9)


class ProbeMember(BaseNeuralMember):
    def predict_examples(self, examples: Iterable[Example], folds: Sequence[int]) -> FloatArray:
        examples = list(examples)
        values = []
        for index, fold in enumerate(folds):
            if index == 0 or not self.manifest.frozen:
                embeddings = self.compute_embeddings(examples, fold)
            values.append(self.predict_embeddings(embeddings, fold))
        return np.stack(values)

    def compute_embeddings(self, examples: list[Example], fold: int) -> FloatArray:
        """Return rows x embedding size, from the encoder that `fold` uses."""
        (directory,) = get_checkpoint_directories(self.directory, 0 if self.manifest.frozen else fold)
        is_single_model = len(self.manifest.trained_folds) == 1
        load = partial(load_cache_entry, directory, self.task, self.training_config, self.cache.device, is_single_model)
        return self.cache.run_model(directory, load, lambda encoder: encoder.embed(examples))

    def predict_embeddings(self, embeddings: FloatArray, fold: int) -> FloatArray:
        return run_fold_arrays(self.cache, self.directory, fold, partial(self._apply_probe, embeddings))

    def _apply_probe(self, embeddings: FloatArray, model: Arrays) -> FloatArray:
        standardized = (embeddings - model["centre"]) / model["scale"]
        chunks = np.array_split(standardized, 1 + len(embeddings) // KERNEL_CHUNK_SIZE)
        features = (rbf_kernel(chunk, model["support"], RBF_GAMMA) if "support" in model else chunk for chunk in chunks)
        logits = np.concatenate([chunk @ model["weights"] for chunk in features]) + model["bias"]
        return self.task.apply_activation(logits)


class ProbeTrainer(MemberTrainer[ResolvedProbeConfig]):
    """`context.initial_checkpoint` is the frozen backbone's directory, or the fine-tuned member's."""

    def __init__(self, config: ResolvedProbeConfig, context: TrainingContext) -> None:
        super().__init__(config, context)
        self.examples: list[Example] = []
        self.embeddings: FloatArray = np.empty(0)

    def save_shared_files(self, directory: Path) -> dict[str, Any]:
        self.member_directory = directory
        source_directory = self.context.initial_checkpoint
        assert source_directory
        if self.config.training:
            fine_tuner = FineTuner(self.context.role.key, source_directory, self.context.task, self.config.training)
            fine_tuner.fit(directory, 0, [], WeightedTargets(np.empty((0, 0)), np.empty(0)), self.context.role.key)
            fine_tuner.save_shared_files(directory)
            return {"training": fine_tuner.training_config, "frozen": True}
        # Only the first seed's encoders are used, because the seeds have different embedding spaces.
        ignore = shutil.ignore_patterns("fold*-*", MEMBER_MANIFEST_FILE, VALIDATION_FILE)
        shutil.copytree(source_directory, directory, ignore=ignore, copy_function=shutil.copyfile, dirs_exist_ok=True)
        return {"training": MemberManifest.load(source_directory / MEMBER_MANIFEST_FILE).training, "frozen": False}

    def fit_fold(self, fold_data: FoldData, directory: Path) -> None:
        member = self._load_member(self.member_directory)
        self.examples = self.examples or member.example_builder.build_examples(self.context.frame)
        if not (member.manifest.frozen and len(self.embeddings)):
            self.embeddings = member.compute_embeddings(self.examples, fold_data.fold)
        train_mask = ~fold_data.validation_mask
        embeddings, labels, sample_weights = self.context.task.augment_rows(
            self.embeddings[train_mask],
            fold_data.labels[train_mask],
            fold_data.sample_weights[train_mask],
            _append_swapped_embeddings,
        )
        model = self._fit(embeddings, labels, sample_weights)
        save_fold_arrays(model, directory, fold_data.fold)

    def predict_validation_rows(self, fold_data: FoldData, directory: Path) -> FloatArray:
        if self.context.task.compares_texts:  # The fit is symmetric only up to the solver's tolerance.
            return super().predict_validation_rows(fold_data, directory)
        embeddings = self.embeddings[fold_data.validation_mask]
        return self._load_member(directory).predict_embeddings(embeddings, fold_data.fold)

    def _load_member(self, directory: Path) -> ProbeMember:
        member = load_member(directory, self.context.task)
        assert isinstance(member, ProbeMember)
        return member

    def _fit(self, embeddings: FloatArray, labels: FloatArray, sample_weights: FloatArray) -> Arrays:
        """Embeddings and targets are standardized within the fold, so that `c` has the same effect on any data."""
        model = {"centre": embeddings.mean(0), "scale": np.sqrt(embeddings.var(0).sum(keepdims=True)).clip(1e-12)}
        features = (embeddings - model["centre"]) / model["scale"]
        sample_weights = sample_weights / sample_weights.mean()
        c = self.config.c
        if self.config.model == "logistic":
            fit_logistic = LOGISTIC_FITTERS[self.context.task.activation]
            return model | fit_logistic(features, labels, sample_weights, LOGISTIC_C * c)
        if self.config.model == "ridge":
            return model | fit_ridge(RidgeCV(RIDGE_ALPHAS / c, alpha_per_target=True), features, labels, sample_weights)
        return model | _fit_svr(features, labels, sample_weights, c)


def _append_swapped_embeddings(embeddings: FloatArray) -> FloatArray:
    """Each half of a row is the embedding of one text."""
    return np.concatenate([embeddings, np.roll(embeddings, embeddings.shape[1] // 2, 1)])


def _fit_svr(features: FloatArray, labels: FloatArray, sample_weights: FloatArray, c: float) -> Arrays:
    """Fit one SVR per target, on its labeled rows, and store all of them over the union of their support vectors."""
    cells = np.ma.masked_invalid(labels)
    means = cells.mean(0).filled(0)
    stds = cells.std(0).filled(0)
    stds[stds == 0] = 1
    dual_coefficients = np.zeros_like(labels)
    intercepts = np.zeros(len(means))
    for output, targets in enumerate(((labels - means) / stds).T):
        rows = np.flatnonzero(~np.isnan(targets))
        if len(rows):
            svr = SVR(C=c, gamma=RBF_GAMMA).fit(features[rows], targets[rows], sample_weights[rows])
            dual_coefficients[rows[svr.support_], output] = svr.dual_coef_[0]
            intercepts[output] = svr.intercept_[0]
    # The first row is always stored, because the kernel needs at least one.
    support_mask = dual_coefficients.any(1) | (np.arange(len(labels)) == 0)
    return {
        "support": features[support_mask].astype(np.float32),
        "weights": dual_coefficients[support_mask] * stds,
        "bias": intercepts * stds + means,
    }


MEMBER = ProbeMember
TRAINER = ProbeTrainer
