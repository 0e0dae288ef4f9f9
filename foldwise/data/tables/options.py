"""The format options of a table file, in addition to its expected columns."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    """The codec of a text file. None detects it."""
    columns: Sequence[str] = ()
    """The column names of a delimited file or a sheet that has no header row."""
    optional_columns: Sequence[str] = ()
    """The entries of `columns` that the file may lack altogether, as a test file lacks the targets."""
    keep_blank_rows: bool = False
    """Whether a row of blank cells is an example, so that the rows after it keep their numbers."""
    key_column: str | None = None
    """If the file has this column, blank rows at its end are padding even with `keep_blank_rows`."""

    @property
    def column_layouts(self) -> list[list[str]]:
        """The lists of names that a file without a header row can have."""
        return [list(self.columns), [name for name in self.columns if name not in self.optional_columns]]


DEFAULT_OPTIONS = ReadOptions()
