"""The `imports` section of `params.yaml`."""

from foldwise.config.fields import NonEmptyString, UniqueStrings
from foldwise.core.base_config import BaseConfig

IMPORTED_ROUND = "imported"


class ImportConfig(BaseConfig):
    """A member that was trained elsewhere. It needs either `model`, or both `oof` and `test`. Paths are relative to
    `data/raw/`.
    """

    model: NonEmptyString | None = None
    """A directory that `foldwise import` wrote."""
    trust_code: bool = False
    """Whether to execute the Python source of the custom pooling head in `model`."""
    oof: NonEmptyString | None = None
    """A table of out-of-fold predictions of the training rows, with their ids. Not for token classification."""
    test: NonEmptyString | None = None
    """A table of predictions of the rows in `data.test`, with their ids."""
    id: NonEmptyString | None = None
    """The id column of both tables. Default: `data.id`, or else `row`."""
    fold: NonEmptyString | None = None
    """The column of `oof` with each row's validation fold. Without one, the member is marked as unverified.
    Default: `data.fold`, `fold` or `kfold`, if the table has it."""
    columns: UniqueStrings = []
    """The prediction columns, in the order of the classes or targets. With two classes, the positive one's column is
    enough. Default: the columns named `prob_CLASS`, or after the classes or targets."""
    logits: bool = False
    """Whether both tables hold logits, and not probabilities."""
