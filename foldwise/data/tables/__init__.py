"""Table I/O for all of the user's files: training data, corpora and predictions."""

from foldwise.data.tables.options import ReadOptions
from foldwise.data.tables.reader import read_chunks, read_table
from foldwise.data.tables.table import Table
from foldwise.data.tables.writer import write_chunks, write_table

__all__ = ["ReadOptions", "Table", "read_chunks", "read_table", "write_chunks", "write_table"]
