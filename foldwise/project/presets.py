"""The candidate plans that `--preset` names and that `--time-limit` chooses from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from foldwise.backbones.families import BASE_MODEL_LR, LARGE_MODEL_LR, SMALL_MODEL_LR
from foldwise.project.defaults import (
    DEBERTA,
    E5,
    MINILM,
    MULTILINGUAL_DEBERTA,
    MULTILINGUAL_MINILM,
    DatasetSize,
    InitialConfig,
)
from foldwise.project.language import describe_non_english_text

PRESETS = ("fast", "balanced", "best")
# A plan with fewer epochs is short of time, so a tiny dataset does not raise them.
FULL_EPOCH_COUNT = 3


class Backbone(NamedTuple):
    """A member's name and backbone for each language."""

    english: dict[str, str]
    multilingual: dict[str, str]
    lr: float
    is_sentence_encoder: bool = False


XLM_ROBERTA = {"xlm-roberta": "FacebookAI/xlm-roberta-base"}
BACKBONES = {
    "minilm": Backbone(MINILM, MULTILINGUAL_MINILM, SMALL_MODEL_LR, is_sentence_encoder=True),
    "e5": Backbone(E5, MULTILINGUAL_MINILM, SMALL_MODEL_LR, is_sentence_encoder=True),
    "roberta": Backbone({"roberta": "FacebookAI/roberta-base"}, XLM_ROBERTA, BASE_MODEL_LR),
    "deberta": Backbone(DEBERTA, MULTILINGUAL_DEBERTA, BASE_MODEL_LR),
    "modernbert": Backbone({"modernbert": "answerdotai/ModernBERT-base"}, XLM_ROBERTA, BASE_MODEL_LR),
    "deberta-large": Backbone(
        {"deberta-large": "microsoft/deberta-v3-large"},
        {"xlm-roberta-large": "FacebookAI/xlm-roberta-large"},
        LARGE_MODEL_LR,
    ),
}


@dataclass(frozen=True)
class Candidate:
    backbones: str
    """Keys of `BACKBONES`, separated by spaces. The last one is the student."""
    folds: int
    epochs: int
    max_length: int | None = None
    trains_one_fold: bool = False
    """Whether only the first fold is trained, and not stacked."""
    uses_unlabeled_text: bool = False
    """Whether MLM and pseudo-labeling are on."""
    preset: str | None = None

    def choose_backbones(self, dataset_size: DatasetSize) -> InitialConfig:
        language_reason = describe_non_english_text(dataset_size.sample_texts)
        backbones: dict[str, str] = {}
        learning_rates: dict[str, float] = {}
        sentence_encoders = MULTILINGUAL_MINILM if language_reason else MINILM
        for entry in (BACKBONES[key] for key in self.backbones.split()):
            member = entry.multilingual if language_reason else entry.english
            backbones |= member
            learning_rates |= dict.fromkeys(member, entry.lr)
            if entry.is_sentence_encoder:
                sentence_encoders = member
        overrides: dict[str, Any] = {"lr": min(learning_rates.values())}
        if language_reason:  # MLM over a multilingual vocabulary costs several times as much as the encoder.
            overrides["mlm"] = {"epochs": 0}
        return InitialConfig(
            language_reason or "for this preset or time limit", backbones, overrides, sentence_encoders, learning_rates
        )

    def build_settings(self, dataset_size: DatasetSize) -> dict[str, Any]:
        """Return the keys of params.yaml other than the members."""
        settings: dict[str, Any] = {"folds": self.folds, "epochs": self.epochs}
        if self.epochs >= FULL_EPOCH_COUNT:
            settings |= dataset_size.epoch_overrides
        if self.max_length:
            settings["max_length"] = self.max_length
        if self.trains_one_fold:
            settings |= {"only_folds": [1], "stack": {"trees": 0}}
        if not self.uses_unlabeled_text:
            settings |= {"mlm": {"epochs": 0}, "rounds": {}}
        return settings


# In ascending order of both time and expected score, which the search for a time limit relies on. A stronger backbone
# gains the most per second, then epochs, folds and a second member. MLM and students gain the least.
CPU_CANDIDATES = [
    Candidate("minilm", folds=2, epochs=1, max_length=32, trains_one_fold=True),
    Candidate("minilm", folds=2, epochs=1, max_length=64, trains_one_fold=True),
    Candidate("minilm", folds=4, epochs=1, max_length=64, trains_one_fold=True),
    Candidate("minilm", folds=2, epochs=1, max_length=128),
    Candidate("minilm", folds=2, epochs=1, max_length=256),
    Candidate("e5", folds=2, epochs=1, max_length=256),
    Candidate("e5", folds=2, epochs=2, max_length=256, preset="fast"),
    Candidate("e5", folds=3, epochs=2, max_length=256),
    Candidate("e5", folds=4, epochs=2),
    Candidate("e5", folds=4, epochs=3, preset="balanced"),
    Candidate("e5 minilm", folds=4, epochs=3),
    Candidate("roberta e5", folds=4, epochs=3),
    Candidate("roberta e5", folds=4, epochs=3, uses_unlabeled_text=True, preset="best"),
]
GPU_CANDIDATES = [
    Candidate("minilm", folds=2, epochs=1, max_length=64, trains_one_fold=True),
    Candidate("e5", folds=2, epochs=1, max_length=128),
    Candidate("e5", folds=2, epochs=2, max_length=256),
    Candidate("deberta", folds=2, epochs=2, max_length=256, preset="fast"),
    Candidate("deberta", folds=4, epochs=2),
    Candidate("deberta", folds=4, epochs=3, preset="balanced"),
    Candidate("deberta modernbert", folds=4, epochs=3),
    Candidate("deberta-large modernbert deberta", folds=4, epochs=3),
    Candidate("deberta-large modernbert deberta", folds=5, epochs=3, uses_unlabeled_text=True, preset="best"),
]


def list_candidates(has_gpu: bool, preset: str | None) -> list[Candidate]:
    """Return the candidates in ascending order, up to `preset` if there is one."""
    candidates = GPU_CANDIDATES if has_gpu else CPU_CANDIDATES
    if not preset:
        return candidates
    return candidates[: [candidate.preset for candidate in candidates].index(preset) + 1]
