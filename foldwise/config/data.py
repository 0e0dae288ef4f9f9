"""The `data` and `corpus` sections: the input files and the roles of their columns."""

__lazy_modules__ = ["foldwise.tasks.kinds"]

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    PositiveFloat,
    PositiveInt,
)
from pydantic_core.core_schema import literal_schema

from foldwise.config.fields import NonEmptyString, UniqueStrings, as_list, build_field_error
from foldwise.core.base_config import BaseConfig
from foldwise.core.errors import UserError
from foldwise.core.normalization import normalize_name
from foldwise.tasks.kinds import TASK_CLASSES


# Prediction validates the next two options too, so their messages cannot be in `planning`.
def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("must be a Python text codec, such as cp1251, gbk or utf-8") from None
    return name


def _validate_columns(names: list[str]) -> list[str]:
    normalized_names = set(map(normalize_name, names))
    if "" in normalized_names or len(normalized_names) < len(names):
        raise ValueError("must give each column a distinct name")
    return names


def validate_format_options(encoding: str | None, columns: Sequence[str]) -> None:
    """Validate `encoding` and `columns` where they come from options instead of params.yaml."""
    try:
        _validate_encoding("utf-8" if encoding is None else encoding)
    except ValueError as error:
        raise UserError(f"encoding {error}, got {encoding!r}.") from None
    try:
        _validate_columns(list(columns))
    except ValueError as error:
        raise UserError(f"columns {error}, got {list(columns)}.") from None


def _validate_text_columns(value: Any) -> Any:
    """Accept a name or a list of one or two different names. A list of one becomes that name."""
    if value is None:
        return None
    names = as_list(value)
    are_strings = all(isinstance(name, str) and name for name in names)
    if not (are_strings and 1 <= len(names) <= 2 and len(set(map(normalize_name, names))) == len(names)):
        raise build_field_error("text_list")
    return names[0] if len(names) == 1 else names


TextEncoding = Annotated[NonEmptyString, AfterValidator(_validate_encoding)]
_TextPair = Annotated[list[NonEmptyString], Field(max_length=2)]
TextColumns = Annotated[NonEmptyString | _TextPair | None, BeforeValidator(_validate_text_columns)]
ColumnNames = Annotated[UniqueStrings, AfterValidator(_validate_columns)]
# The task classes import pandas, so the choices are read only when a `DataConfig` is first validated.
TaskKind = Annotated[str, GetPydanticSchema(lambda *_: literal_schema(list(TASK_CLASSES)))]


class SpanConfig(BaseConfig):
    """Makes each row a span of a document. All spans of a document are scored in one forward pass."""

    document: NonEmptyString
    """The column with each span's document id."""
    folder: UniqueStrings = []
    """One or more directories with a `NAME.txt` per document. For a table other than the training one, a directory
    named like the table is searched too, such as `test/` beside `test.csv`. A name in two directories is an error,
    unless that directory is listed. Each file's encoding is detected, unless `data.encoding` is set."""
    column: NonEmptyString | None = None
    """Instead of `folder`, the column that holds the document's text in at least one of its rows. With neither, a
    document is its spans in row order."""
    type: NonEmptyString | None = None
    """The column with the span's type, compared case-insensitively. At most 1,000 types. A type that did not occur
    in training is an error."""
    start: NonEmptyString | None = None
    """The column with the span's start offset in characters, from 0. In text files a line break counts as one. Where
    the offsets and `data.text` disagree, the nearest occurrence of the text is used. Without offsets, each span's text
    is searched for in its document."""
    end: NonEmptyString | None = None
    """The column with the span's end offset, which is exclusive."""


class LookupConfig(BaseConfig):
    """A join that supplies the context, feature and topic columns that the rows lack."""

    tables: Annotated[UniqueStrings, Field(min_length=1)]
    """The tables to join."""
    key: NonEmptyString
    """The column to join on."""


class InputConfig(BaseConfig):
    """The columns that a model reads, in training and in prediction."""

    id: NonEmptyString | None = None
    """The id column, whose values must be unique and not blank. Default: row numbers, as `row`."""
    text: TextColumns = None
    """The text column, or the two columns of a text pair. It is optional only for spans with offsets.
    Default: required."""
    context: UniqueStrings = []
    """Columns that precede the text in the input sequence: a question, a title or a source text."""
    lookup: LookupConfig | None = None
    """Joins columns from other tables."""
    spans: SpanConfig | None = None
    """Makes each row a span of a document."""
    numbers: UniqueStrings = []
    """Numeric feature columns for the stacker. Prediction needs them too."""
    categories: UniqueStrings = []
    """Categorical feature columns for the stacker. Prediction needs them too."""

    @property
    def text_columns(self) -> list[str]:
        return as_list(self.text)

    @property
    def has_pairs(self) -> bool:
        return isinstance(self.text, list)

    @property
    def is_text_only(self) -> bool:
        """Whether one text is the members' only input."""
        return not (self.spans or self.context or self.has_pairs)

    @property
    def required_columns(self) -> list[str]:
        """The columns that every table has, by which its header row is detected."""
        return [name for name in (*self.text_columns, self.spans and self.spans.document) if name]


class TableConfig(BaseConfig):
    """One table. A string is short for `{path: STRING}`."""

    path: NonEmptyString
    """A table with the text, context and target columns of `data.train`, and optionally its `data.weight`."""
    encoding: TextEncoding | None = None
    """A Python codec for this file. Default: detected."""
    columns: ColumnNames = []
    """The column names in order, if this file has no header row. Default: the header row."""


class ExternalCorpusConfig(TableConfig):
    """One unlabeled corpus. A string is short for `{path: STRING}`."""

    path: NonEmptyString
    """A table, or a directory of `.txt` files. Spans, pairs and context need a table with those columns."""
    text: TextColumns = None
    """The corpus's text column, or its two columns for text pairs. Default: `data.text`."""
    weight: PositiveFloat = 1.0
    """Its quota of `corpus.size`, relative to the other corpora. A small corpus's unused quota goes to the others."""


def _expand_path(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


TableEntry = Annotated[TableConfig, BeforeValidator(_expand_path, json_schema_input_type=TableConfig | str)]
CorpusEntry = Annotated[
    ExternalCorpusConfig, BeforeValidator(_expand_path, json_schema_input_type=ExternalCorpusConfig | str)
]


class DataConfig(InputConfig):
    """The input files and their columns. Paths are relative to `data/raw/` and must stay inside it, so that DVC detects
    every change. A symbolic link may point to a file but not to a directory, because DVC does not follow such links.

    ### Labels

    `NA`, `N/A`, `NaN` and `null` are missing labels, except among named classes when `classes` is not set. Spellings
    that differ only in whitespace or a trailing `.0` are one class. These are merged too, and the merge is logged:

    - `Yes` and `yes`; likewise no, true, false, positive, negative, neutral, and the pairs y/n and t/f.
    - `Spam` and `spam`, if one has a single row or at most 10% of the class, or if most classes vary in two rows or
      more.
    - `Other` in `train`, and only `other` in `test`. For a name of one or two characters, most classes must differ too.

    These are errors that name both spellings. List both in `classes` to keep them apart, or one to merge them.

    - Other differences in case or typography: `Polish` and `polish` if both are frequent, and any name of one or two
      characters, such as `Co` and `CO`.
    - `1` and `1,000` or `1.000`, unless a label such as `0.000` shows the decimal separator.

    A column of label lists, such as `["a", "b"]`, or `a|b` beside `a` and `b`, requires
    [`task: multilabel`](multilabel.md). If each value is one class, list the values in `classes`.

    These test labels are reported and not scored. Their rows are still predicted.

    - A class that no training row has, such as `-1` or `?`. A file with several such classes and no known class is an
      error.
    - A regression target of -1, if no training value of that target is negative.
    - The same label in every row, if its probability under the training labels is below 0.1%.
    """

    task: TaskKind
    """The kind of task."""
    train: NonEmptyString
    """The labeled table. Rows with no label are counted and dropped. With several targets, a row is trained and scored
    on those that it has."""
    test: NonEmptyString | None = None
    """The rows to predict. Those with labels are scored as a holdout, except for placeholders and unseen classes."""
    encoding: TextEncoding | None = None
    """A Python codec, such as `cp1251`, for `train`, `test`, and their documents and lookup tables.
    Default: detected."""
    columns: ColumnNames = []
    """The column names in order, if `train` and `test` have no header row. `test` may lack the targets.
    Default: the header row."""
    external: Annotated[list[CorpusEntry], BeforeValidator(as_list)] = []
    """Unlabeled corpora for MLM, pseudo-labeling and distillation."""
    auxiliary: Annotated[list[TableEntry], BeforeValidator(as_list)] = []
    """Labeled tables from another source. Each neural network trains on them once, before fine-tuning. They are never
    scored, and their near duplicates of training and test texts are removed."""
    target: Annotated[UniqueStrings, Field(min_length=1)]
    """The label column, or a list of columns: the targets of a regression, the labels of a multi-label task, or one
    probability per class for classification with soft labels. For token classification, the column of tags or of
    character offsets. For a preference, the column that names the winner, or one column each for first, second and
    tie."""
    classes: UniqueStrings = []
    """The classes in order, with the positive class last. At most 1,000. `f1` and `qwk` require this key unless the
    classes are numbers or a common pair such as no and yes. For a multi-label task, the labels in the list column, or
    the names of its indices from 0. For token classification, the entity types, or the tags in the order of their
    numbers. For a preference, the labels for first, second and tie. Default: sorted."""
    symmetric: bool = False
    """Whether the order of a pair's texts carries no information. Members then train on both orders, and every model
    predicts the same for both."""
    group: NonEmptyString | None = None
    """The group column, as in scikit-learn's `GroupKFold`: rows with the same value are in the same fold."""
    fold: NonEmptyString | None = None
    """A column with predefined folds. It takes precedence over `folds`, `group`, documents and duplicate texts."""
    weight: NonEmptyString | None = None
    """A column of positive sample weights for training the members. Scores and the level-2 model are unweighted."""
    topic: NonEmptyString | None = None
    """A column of topics for the stacker. Only training rows need it: a classifier assigns topics to new rows."""

    @property
    def has_span_rows(self) -> bool:
        """Whether members predict spans of documents: those of `spans`, or all words."""
        return bool(self.spans) or TASK_CLASSES[self.task].row_unit == "word"

    @property
    def has_plain_text_rows(self) -> bool:
        """Whether members predict one whole text from that text alone, as `columns.is_text_only` then finds."""
        return self.is_text_only and not self.has_span_rows


class CorpusConfig(BaseConfig):
    """How the unlabeled corpus is sampled from `data.external` and from generated text."""

    size: PositiveInt = 100_000
    """The maximum number of texts, or of documents in a span task. They are sampled at random from the whole corpus."""
    cut: bool = True
    """Whether long documents are split into chunks at sentence ends, with lengths sampled from those of the training
    texts. Pairs, and texts with spans or context, are never split."""
    retriever: NonEmptyString | None = None
    """A sentence encoder for nearest-neighbor retrieval, as a Hub name or a directory. Each training text then selects
    its nearest candidates in turn, instead of random sampling."""
    candidates: PositiveInt = 5
    """The retriever selects from `candidates` times `size` random texts."""
