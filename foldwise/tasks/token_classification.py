"""Token classification: each row is a word of a document, with one output per IOB2 tag."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from foldwise.core.arrays import FloatArray
from foldwise.core.columns import WORD_INDEX
from foldwise.core.errors import UserError
from foldwise.tasks.base import SectionValues, Thresholds
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.tags import BEGIN_OUTPUTS, decode_tags, extract_entities

ENTITY_COLUMNS = ("id", "start", "end", "label", "score", "text")
# The candidates for the divisor of O's probability, the nearest to 1 first. A higher one predicts more entities.
OUTSIDE_DIVISORS = (1.0, 1.5, 0.6, 2.2, 3.3, 0.3, 5.0, 8.0, 15.0, 30.0)
# The selected divisor is at most this multiple of the one with the best score.
MAX_DIVISOR_RATIO = 3.0
# The characters that are quoted on each side of a word.
WORD_CONTEXT_LENGTH = 80


@dataclass(frozen=True)
class TokenClassificationTask(ClassificationTask):
    """`classes` holds the tags in the order of `tags.list_tags`."""

    row_unit = "word"
    default_metric = "entity_f1"
    progress_metric = "entity_f1"

    kind: Literal["token_classification"] = field(default="token_classification", kw_only=True)  # type: ignore[assignment]

    @classmethod
    def find_invalid_keys(cls, section: SectionValues) -> dict[str, str]:
        if section.get("oof"):
            reason = "because another system splits texts into other words"
            return {"oof": f"{cls.kind} cannot import predictions, {reason}. Import a model with `foldwise import`."}
        if section.get("spans"):
            hint = "Remove this section, and list each text's entities in the target."
            return {"spans": f"{cls.kind} finds the spans itself. {hint}"}
        if isinstance(text := section.get("text"), list):
            return {"text": f"{cls.kind} tags one text column, got {text}. List any other in data.context."}
        if (target_count := len(section.get("target", ()))) > 1:
            return {"target": f"{cls.kind} takes one target, got {target_count}. Name the column of tags or entities."}
        return {}

    @classmethod
    def require_row_output(cls, requirement: str, hint: str) -> None:
        raise UserError(f"{requirement}, but {cls.kind} gives one row per entity. {hint}")

    @property
    def entity_types(self) -> list[str]:
        return list_entity_types(self.classes)

    @property
    def description(self) -> str:
        return f"{len(self.entity_types):,} entity type{'s' * (len(self.entity_types) > 1)}"

    def describe_rows(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Locate each word by its text's id and its offsets, and quote the text around it."""
        contexts = [
            text[max(0, start - WORD_CONTEXT_LENGTH) : end + WORD_CONTEXT_LENGTH]
            for text, start, end in zip(rows["document_text"], rows["start"], rows["end"], strict=True)
        ]
        locations = rows[["id", "start", "end"]].assign(id=get_text_ids(rows["id"]))
        return locations, pd.DataFrame({"word": rows["text"], "text": contexts}, dtype=str)

    def list_threshold_candidates(self, y_true: FloatArray, values: FloatArray) -> list[Thresholds]:
        """Vary one parameter, the bias against O, because a threshold per type overfits."""
        return [Thresholds(divisors=[divisor] + [1.0] * (len(self.classes) - 1)) for divisor in OUTSIDE_DIVISORS]

    def select_thresholds(self, y_true: FloatArray, candidates: list[Thresholds], losses: FloatArray) -> Thresholds:
        """Select the highest divisor whose score is within one binomial standard error of the best.

        Out-of-fold predictions favor too low a divisor: their entities recur in the other folds, and they come from
        single models. New entities, and the mean of fold models that disagree, both have a lower recall.
        """
        best_index = int(losses.argmin())
        best_score = np.clip(-losses[best_index], 0, 1)
        entity_count = len(extract_entities(y_true.argmax(1)).starts)
        standard_error = np.sqrt(best_score * (1 - best_score) / max(1, entity_count))
        divisors = np.array([candidate.divisors[0] for candidate in candidates])
        is_eligible = (losses < losses[best_index] + standard_error) & (
            divisors <= MAX_DIVISOR_RATIO * divisors[best_index]
        )
        return candidates[max(np.flatnonzero(is_eligible), key=divisors.__getitem__, default=best_index)]

    def decode(self, values: FloatArray, thresholds: Thresholds, rows: pd.DataFrame | None) -> FloatArray:
        assert rows is not None, "decoding tags requires the document boundaries"
        scores = values / np.array(thresholds.divisors or 1.0)
        return self.encode_labels(decode_tags(scores, rows[WORD_INDEX].to_numpy() == 0))

    def aggregate_output(self, table: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
        """Return one row per entity, indexed by its document's number. `score` is its tags' mean probability."""
        values, hard_predictions = self.parse_output_table(table)
        entities = extract_entities(hard_predictions.argmax(1))
        probability_sums = np.append(0, (values * hard_predictions).sum(1).cumsum())
        scores = (probability_sums[entities.stops] - probability_sums[entities.starts]) / (
            entities.stops - entities.starts
        )
        first_words = frame.iloc[entities.starts]
        starts = first_words["start"].to_numpy()
        ends = frame["end"].to_numpy()[entities.stops - 1]
        text_indices, texts = first_words["document_text"].factorize()
        documents = np.array(texts, object)[text_indices]
        columns = [
            pd.array(get_text_ids(first_words["id"]), dtype=str),
            starts,
            ends,
            pd.array(np.array(self.entity_types, object)[entities.types], dtype=str),
            scores.round(6),
            pd.array([text[start:end] for text, start, end in zip(documents, starts, ends, strict=True)], dtype=str),
        ]
        return pd.DataFrame(dict(zip(ENTITY_COLUMNS, columns, strict=True)), first_words["document"].to_numpy(int))


def list_entity_types(tags: Sequence[str]) -> list[str]:
    return [tag.removeprefix("B-") for tag in tags[BEGIN_OUTPUTS]]


def get_text_ids(word_ids: pd.Series) -> list[str]:
    """Return the user's id of each word's text."""
    return [word_id.rpartition(":")[0] for word_id in word_ids.tolist()]
