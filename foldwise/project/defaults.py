"""The default backbones and training settings of a new project, by hardware, dataset size and language."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from foldwise.backbones.families import BASE_MODEL_LR, SMALL_MODEL_LR
from foldwise.project.language import describe_non_english_text

E5 = {"e5": "intfloat/e5-small-v2"}
MINILM = {"minilm": "sentence-transformers/all-MiniLM-L6-v2"}
MULTILINGUAL_MINILM = {"minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"}
DEBERTA = {"deberta": "microsoft/deberta-v3-base"}
MULTILINGUAL_DEBERTA = {"deberta": "microsoft/mdeberta-v3-base"}
# For text pairs, the sentence encoder that a default backbone which is not one is combined with.
SENTENCE_ENCODER_BY_BACKBONE = {DEBERTA["deberta"]: MINILM, MULTILINGUAL_DEBERTA["deberta"]: MULTILINGUAL_MINILM}

# In characters of training and external text. On a CPU, a small dataset gets two members, and a large one gets
# the smallest backbone, fewer epochs, shorter sequences and no MLM.
MAX_SMALL_DATASET_CHARACTERS = 1_000_000
MAX_MEDIUM_DATASET_CHARACTERS = 5_000_000
# Within both limits, three epochs give too few optimizer steps, and five cost little.
MAX_TINY_DATASET_ROWS = 2_000
MAX_TINY_DATASET_CHARACTERS = 500_000


@dataclass(frozen=True)
class DatasetSize:
    """The counts are zero if the user passed no data."""

    row_count: int = 0
    character_count: int = 0
    sample_texts: Sequence[str] = ()
    max_fold_count: int = sys.maxsize

    @property
    def epoch_overrides(self) -> dict[str, int]:
        is_tiny = 0 < self.row_count <= MAX_TINY_DATASET_ROWS and self.character_count <= MAX_TINY_DATASET_CHARACTERS
        return {"epochs": 5} if is_tiny else {}


@dataclass(frozen=True)
class InitialConfig:
    reason: str
    backbones: dict[str, str]
    """The backbone of each member. The last member is the fastest, and is also the student."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """The settings that differ from params_template.yaml."""
    sentence_encoders: dict[str, str] | None = None
    """The backbones whose cosine similarity is meaningful, by name. By default, they are derived from `backbones`."""
    learning_rates: dict[str, float] = field(default_factory=dict)
    """By member, where the backbones differ in size."""

    def choose_bi_encoder(self, compares_texts: bool) -> dict[str, dict[str, Any]]:
        """Return the member that joins the cross-encoders of a pair task, if any. The blend weights them by CV.

        A preference is a difference of two scores, which any backbone can learn. Other tasks start from the cosine.
        """
        candidates = self.backbones if compares_texts else self.sentence_encoders
        if candidates is None:
            candidates = SENTENCE_ENCODER_BY_BACKBONE.get([*self.backbones.values()][-1], self.backbones)
        # MLM would replace the pretrained similarity.
        overrides = {"pair_encoding": "bi"} | ({} if compares_texts else {"mlm": {"epochs": 0}})
        return {f"{name}-bi": {"backbone": backbone, **overrides} for name, backbone in [*candidates.items()][-1:]}


def choose_initial_config(has_gpu: bool, dataset_size: DatasetSize) -> InitialConfig:
    language_reason = describe_non_english_text(dataset_size.sample_texts)
    character_count = dataset_size.character_count
    overrides: dict[str, Any] = {"lr": BASE_MODEL_LR if has_gpu else SMALL_MODEL_LR, **dataset_size.epoch_overrides}
    if has_gpu and not language_reason:
        return InitialConfig("there is a GPU", DEBERTA, overrides)
    if has_gpu:
        return InitialConfig(f"there is a GPU, and {language_reason}", MULTILINGUAL_DEBERTA, overrides)
    backbones = E5 | MINILM if character_count <= MAX_SMALL_DATASET_CHARACTERS else E5
    if character_count > MAX_MEDIUM_DATASET_CHARACTERS:
        backbones = MINILM
        overrides |= {"mlm": {"epochs": 0}, "epochs": 2, "max_length": 256}
    if language_reason:
        # MLM over a multilingual vocabulary costs several times as much as the encoder.
        return InitialConfig(f"no GPU, and {language_reason}", MULTILINGUAL_MINILM, overrides | {"mlm": {"epochs": 0}})
    reason = f"no GPU, and {character_count:,} characters of text" if character_count else "no GPU"
    return InitialConfig(reason, backbones, overrides)
