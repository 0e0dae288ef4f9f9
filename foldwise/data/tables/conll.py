"""CoNLL files: one token per line with its tag in the last column, and a blank line after each sentence."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

from foldwise.core.errors import UserError
from foldwise.data.tables.options import ReadOptions
from foldwise.data.tables.streams import LineReader
from foldwise.data.tables.table import Table

TOKENS_COLUMN = "tokens"
TAGS_COLUMN = "tags"
CONLL_SUFFIXES = (".conll", ".bio", ".iob", ".iob2")
# A file with one of these suffixes is a CoNLL file if its content looks like one.
AMBIGUOUS_SUFFIXES = (".txt", ".tsv")
SAMPLE_BYTES = 2**16
DOCUMENT_MARKER = "-DOCSTART-"
TAGGED_LINE = re.compile(r".*[ \t](O|[BIESLU][-_]\S+(?: \S+)*)\s*")

# The number of its first line, and the cells of each line.
Sentence = tuple[int, list[list[str]]]


def is_conll(file: IO[bytes]) -> bool:
    """Return whether `file` starts with several sentences in which nearly every line ends with a tag, and rewind it."""
    lines = re.split(r"\r\n?|\n", file.read(SAMPLE_BYTES).decode("utf-8-sig", "replace").strip())
    file.seek(0)
    token_lines = [line for line in lines if line.strip() and not line.startswith(("#", DOCUMENT_MARKER))]
    tags = [match[1] for match in map(TAGGED_LINE.fullmatch, (line[-200:] for line in token_lines)) if match]
    return "O" in tags and len(tags) > 0.9 * len(token_lines) and not all(map(str.strip, lines))


def read_conll(
    path: Path, file: IO[bytes], expected_columns: Sequence[str], chunk_size: int, options: ReadOptions
) -> Iterator[Table]:
    """Yield tables of at most `chunk_size` sentences, with lists in `tokens` and, if the file has them, in `tags`."""
    sentences = _iter_sentences(LineReader(path, file, options.encoding))
    chunk = list(islice(sentences, chunk_size))
    _reject_token_numbers(path, chunk)
    header = [TOKENS_COLUMN, TAGS_COLUMN] if chunk and len(chunk[0][1][0]) > 1 else [TOKENS_COLUMN]
    while True:
        columns = [[[cells[index] for cells in rows] for _, rows in chunk] for index in (0, -1)]
        yield Table(path, header, columns.__getitem__, [line_number for line_number, _ in chunk])
        chunk = list(islice(sentences, chunk_size))
        if not chunk:
            return


def _iter_sentences(lines: LineReader) -> Iterator[Sentence]:
    rows: list[list[str]] = []
    width = 0
    line_number = 0
    for line_number, line in enumerate(lines, 1):
        line = line.rstrip("\n\t ")
        if not line.strip() or line.startswith(DOCUMENT_MARKER):
            if rows:
                yield line_number - len(rows), rows
            rows = []
        elif rows or not _is_comment(line):
            cells = [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)
            width = width or len(cells)
            if len(cells) != width:
                raise UserError(
                    f"{lines.path}, line {line_number} must have {width} columns like the first token's line, got "
                    f"{len(cells)}. Write one token and its tag per line, and a blank line after each sentence."
                )
            rows.append(cells)
    if rows:
        yield line_number + 1 - len(rows), rows


def _is_comment(line: str) -> bool:
    """A token may be `#` too, but then a tab or a tag follows it."""
    return line.startswith("# ") and "\t" not in line and ("=" in line or not TAGGED_LINE.fullmatch(line))


def _reject_token_numbers(path: Path, sentences: list[Sentence]) -> None:
    first_cells = {tuple(cells[0] for cells in rows[:2]) for _, rows in sentences if len(rows) > 1}
    if first_cells in ({("0", "1")}, {("1", "2")}) and len(sentences[0][1][0]) > 2:
        raise UserError(
            f"{path}, line {sentences[0][0]}: the first column must hold the tokens, got their numbers. "
            "Keep only the columns of the tokens and the tags, as with `cut -f 2,3`."
        )
