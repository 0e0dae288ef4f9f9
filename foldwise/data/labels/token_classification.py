"""Token classification labels: each text's entities, encoded as one-hot IOB2 tags of its words.

Texts stay whole until they have folds, so that deduplication, grouping and stratification treat each as one row.
"""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.config.data import DataConfig
from foldwise.config.fields import MetricChoice
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.dataset import Dataset
from foldwise.core.errors import Setting, UserError, format_names, format_suggestion
from foldwise.core.normalization import normalize_label, normalize_spelling
from foldwise.data.labels.annotations import OFFSET_HINT, Entity, get_tag_type, parse_entities
from foldwise.data.labels.base import LabelReader
from foldwise.data.labels.classification import MAX_CLASSES
from foldwise.data.spans import MAX_SPLIT_WORD_FRACTION, MIN_MISMATCH_COUNT
from foldwise.data.tables import Table
from foldwise.data.tables.numbers import NA_VALUES
from foldwise.data.token_lists import read_texts
from foldwise.data.word_rows import has_word, split_into_word_rows
from foldwise.tasks.tags import OUTSIDE_TAG, get_begin_tag, list_tags
from foldwise.tasks.token_classification import TokenClassificationTask

logger = logging.getLogger(__name__)

MAX_ENTITY_TYPES = (MAX_CLASSES - 1) // 2


@dataclass(frozen=True)
class TokenClassificationLabelReader(LabelReader[TokenClassificationTask]):
    entities: dict[int, list[Entity]]
    """By the index of each labeled row."""

    @classmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        # Unlike a test table, it must have exactly these columns.
        table.get_text_column(data.text_columns[0], "data.text")
        table.get_text_column(data.target[0], "data.target")
        entities = _read_entities(table, data)
        entity_types = _list_declared_types(data) or _infer_types(table, entities)
        if not (any(entities.values()) and len(entity_types) <= MAX_ENTITY_TYPES):
            raise UserError(
                f"{table.path}: column {data.target[0]!r} must have entities of 1 to {MAX_ENTITY_TYPES} types, got "
                f"{len(entity_types) * any(entities.values())}. Check ",
                Setting("data.target"),
                ".",
            )
        return cls(table, TokenClassificationTask(data.target, list_tags(entity_types)), entities)

    @classmethod
    def from_test_table(cls, table: Table, task: TokenClassificationTask, data: DataConfig) -> Self:
        return cls(table, task, _read_entities(table, data) if table.has_column(data.target[0]) else {})

    def read_labels(self) -> FloatArray:
        """Return one row per text: the B tag of its rarest entity type, or O. The folds are stratified by it."""
        begin_tags = self._get_begin_tags()
        counts = Counter(entity.label for entities in self.entities.values() for entity in entities)
        tags = np.full(len(self.table), -1)
        for row, entities in self.entities.items():
            labels = sorted({entity.label for entity in entities})
            if unknown_labels := [label for label in labels if label not in begin_tags]:
                raise UserError(
                    f"{self.table.format_location(row)}: {unknown_labels[0]!r} is not a known entity type. "
                    f"{format_suggestion(unknown_labels[0], begin_tags)} Correct the label, or declare all types with ",
                    Setting("data.classes"),
                    ".",
                )
            tags[row] = begin_tags[min(labels, key=counts.__getitem__)] if labels else 0
        return self.task.encode_labels(tags)

    def read_holdout_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        """Skip the check for constant labels, because one stratum in all texts is no placeholder."""
        return self._read_scorable_labels(train_labels, data)

    def expand_rows(self, dataset: Dataset) -> Dataset:
        """Return one row per word, with its tag. An entity that begins or ends inside a word gets the whole word."""
        frame = split_into_word_rows(dataset.frame)
        offsets = frame[["start", "end"]].to_numpy()
        text_indices = frame["document"].to_numpy(int)
        bounds = np.searchsorted(text_indices, np.arange(len(dataset) + 1))
        tags = np.where(dataset.labeled_mask[text_indices], 0, -1)
        begin_tags = self._get_begin_tags()
        inexact_entities = []
        entity_count = 0
        for index in np.flatnonzero(dataset.labeled_mask).tolist():
            row = dataset.frame.index[index]
            words = slice(bounds[index], bounds[index + 1])
            entity_count += len(self.entities[row])
            for entity in self.entities[row]:
                if not _tag_entity(tags[words], offsets[words], entity, begin_tags[entity.label]):
                    inexact_entities.append((row, entity))
        if inexact_entities:
            self._report_inexact_entities(*inexact_entities[0], len(inexact_entities), entity_count)
        return Dataset(frame, self.task.encode_labels(tags))

    def _validate_distribution(self, labels: FloatArray, metric: MetricChoice) -> None:
        text_counts = Counter(
            label for entities in self.entities.values() for label in {entity.label for entity in entities}
        )
        if rare_types := [name for name in self.task.entity_types if text_counts[name] < 2]:
            logger.warning(
                f"{self.table.path}: fewer than two texts have an entity of type {format_names(rare_types)}, "
                "so CV cannot predict it correctly."
            )

    def _read_scorable_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        labels = self.read_labels()
        if not self.entities or any(self.entities.values()):
            return labels
        logger.warning(
            f"{self.table.path}: no row has an entity, so column {data.target[0]!r} is treated as a placeholder. "
            "The rows are predicted but not scored."
        )
        return np.full_like(labels, np.nan)

    def _get_begin_tags(self) -> dict[str, int]:
        return {name: get_begin_tag(index) for index, name in enumerate(self.task.entity_types)}

    def _report_inexact_entities(self, row: int, entity: Entity, inexact_count: int, entity_count: int) -> None:
        summary = (
            f"{self.table.format_location(row)}: the entity {tuple(entity)} begins or ends inside a word, "
            f"as do {inexact_count:,} of {entity_count:,}."
        )
        if inexact_count >= max(MIN_MISMATCH_COUNT, MAX_SPLIT_WORD_FRACTION * entity_count):
            raise UserError(
                f"{summary} {OFFSET_HINT} If the offsets are right, insert spaces by a rule that uses no labels, "
                "such as between letters and digits, and apply it to the texts to predict too."
            )
        logger.warning(
            f"{summary} They are trained and scored as whole words, so entity_f1 can exceed the F1 of exact offsets. "
            f"A shared word goes to the first entity. Check the offsets. {OFFSET_HINT}"
        )


def _tag_entity(tags: IntArray, offsets: IntArray, entity: Entity, begin_tag: int) -> bool:
    """Tag the words that `entity` overlaps and that have no tag yet. Return whether no boundary is inside a word."""
    first = np.searchsorted(offsets[:, 1], entity.start, "right")
    stop = np.searchsorted(offsets[:, 0], entity.end)
    if first >= stop:  # A token of whitespace or invisible characters has no word.
        return True
    untagged = first + np.flatnonzero(tags[first:stop] == 0)
    tags[untagged] = begin_tag + 1
    tags[untagged[:1]] = begin_tag
    return bool(entity.start <= offsets[first, 0] and offsets[stop - 1, 1] <= entity.end)


def _read_entities(table: Table, data: DataConfig) -> dict[int, list[Entity]]:
    """Return the entities of each row that has a word and a label cell that is not blank."""
    column = data.target[0]
    tag_names = data.classes if OUTSIDE_TAG in data.classes else []
    texts = read_texts(table, data.text_columns[0])
    entities = {}
    for row, (text, cell) in enumerate(zip(texts, table.get_text_column(column), strict=True)):
        if cell.strip().lower() in NA_VALUES:
            continue
        try:
            row_entities = parse_entities(cell, text, tag_names)
        except UserError as error:
            raise UserError(f"{table.format_location(row)}, column {column!r}: ", *error.args) from None
        if has_word(text.text):
            entities[row] = row_entities
    return entities


def _list_declared_types(data: DataConfig) -> list[str]:
    """`data.classes` lists tags if it has O, and otherwise entity types."""
    if OUTSIDE_TAG not in data.classes:
        return list(dict.fromkeys(map(normalize_spelling, data.classes)))
    types = {tag: get_tag_type(tag) for tag in data.classes if tag != OUTSIDE_TAG}
    if invalid_tags := [tag for tag, name in types.items() if not name]:
        raise UserError(
            Setting("data.classes"),
            f" lists O, so its other entries must be tags like B-TYPE, got {format_names(invalid_tags)}. "
            "List all tags, or only the entity types.",
        )
    return list(dict.fromkeys(filter(None, types.values())))


def _infer_types(table: Table, entities_by_row: dict[int, list[Entity]]) -> list[str]:
    first_rows: dict[str, int] = {}
    for row, entities in entities_by_row.items():
        for entity in entities:
            first_rows.setdefault(entity.label, row)
    spellings: dict[str, str] = {}
    for name, row in first_rows.items():
        if (first_spelling := spellings.setdefault(normalize_label(name), name)) != name:
            raise UserError(
                f"{table.format_location(row)}: the entity type {name!r} is also spelled {first_spelling!r}. "
                "Use one spelling, or declare both types with ",
                Setting("data.classes"),
                ".",
            )
    return sorted(first_rows)
