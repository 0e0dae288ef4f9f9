"""Static word vectors in the text formats of GloVe, word2vec and fastText, optionally gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from foldwise.core.base_config import BaseConfig
from foldwise.core.errors import UserError

FORMAT_HINT = "Give a text file in which each line is a word and its numbers."


class RecurrentConfig(BaseConfig):
    """The architecture of a recurrent member."""

    cell: Literal["lstm", "gru"] = "lstm"
    """With `vectors`, the recurrent cell."""
    width: PositiveInt = 128
    """With `vectors`, the hidden size of each direction."""
    words: PositiveInt = 50_000
    """With `vectors`, the number of words to read from the start of each file, where the most frequent are."""


class WordVectorReference(RecurrentConfig):
    """One exact version of a recurrent member's word vector files."""

    files: list[str]
    version: str
    """A digest of the files."""


def iter_vector_lines(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each line's number, its word, and the unparsed components of its vector."""
    dimension = 0
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # word2vec truncates some words in the middle of a multi-byte character.
        with open_file(path, "rt", encoding="utf-8-sig", errors="replace", newline="\n") as file:
            for line_number, line in enumerate(file, 1):
                fields = line.rstrip(" \r\n").replace("\t", " ").split(" ")
                is_header = line_number == 1 and len(fields) == 2 and all(map(str.isdecimal, fields))
                if is_header or fields == [""]:
                    continue
                dimension = dimension or len(fields) - 1
                if not 0 < dimension < len(fields):
                    raise UserError(f"{path}, line {line_number} has too few numbers. {FORMAT_HINT}")
                # Some of GloVe's words contain spaces.
                yield line_number, " ".join(fields[:-dimension]), fields[-dimension:]
    except (EOFError, gzip.BadGzipFile, zlib.error, IsADirectoryError) as error:
        raise UserError(f"{path} cannot be read ({error}). {FORMAT_HINT}") from None


def parse_vector(path: Path, line_number: int, word: str, components: list[str]) -> np.ndarray:
    """Convert an entry of `iter_vector_lines(path)` to a finite float32 vector."""
    try:
        return np.asarray_chkfinite(components, np.float32)
    except ValueError:
        message = f"{path}, line {line_number}: {word[:40]!r} is not followed by numbers only."
        raise UserError(f"{message} {FORMAT_HINT}") from None
