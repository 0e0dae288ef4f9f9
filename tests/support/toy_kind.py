"""A complete member kind, which tests install as `foldwise.members.kinds.toy`: mean target encoding of words."""

from collections import defaultdict
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from foldwise.config.members import MemberKindConfig
from foldwise.core.files import read_json, write_json
from foldwise.members.base import FoldPredictions, Member, MemberTrainer


class ToyConfig(MemberKindConfig):
    kind: Literal["toy"] = "toy"
    smoothing: PositiveFloat = 1.0
    """The weight of the prior in each word's mean label, in rows."""


def split_words(text):
    return text.replace(".", " ").split()


class ToyMember(Member):
    def predict_folds(self, frame, folds):
        values = []
        for fold in folds:
            model = read_json(self.directory / f"fold{fold}.json")
            means_by_row = [[model["means"].get(word) for word in split_words(text)] for text in frame["text"]]
            values.append([np.mean([model["prior"], *filter(None, means)], 0) for means in means_by_row])
        return FoldPredictions(np.array(values), np.zeros(len(frame), bool))


class ToyTrainer(MemberTrainer[ToyConfig]):
    def fit_fold(self, fold_data, directory):
        train_mask = ~fold_data.validation_mask
        labels_by_word = defaultdict(list)
        for text, label in zip(self.context.frame["text"][train_mask], fold_data.labels[train_mask], strict=True):
            for word in split_words(text):
                labels_by_word[word].append(label)
        prior = fold_data.labels[train_mask].mean(0)
        smoothing = self.config.smoothing
        means = {
            word: ((np.sum(labels, 0) + smoothing * prior) / (len(labels) + smoothing)).tolist()
            for word, labels in labels_by_word.items()
        }
        write_json(directory / f"fold{fold_data.fold}.json", {"prior": prior.tolist(), "means": means})


MEMBER = ToyMember
TRAINER = ToyTrainer
