"""List cells, and the text column of a token classification table, which holds plain texts or lists of tokens."""

import ast
import json
import re
import warnings
from itertools import accumulate
from typing import Any, NamedTuple

from foldwise.data.tables import Table
from foldwise.data.tables.conll import TOKENS_COLUMN
from foldwise.data.tables.table import convert_to_text

# A model that was trained on lists of tokens also predicts a table of plain texts, and conversely.
FALLBACK_COLUMNS = ("text", TOKENS_COLUMN)
STRING_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+["]""")
# NumPy prints an array without commas, and Python would concatenate its strings.
STRING_ARRAY = re.compile(rf"\[\s*(?:(?:{STRING_LITERAL.pattern})[\s,]*)++\]")
INTEGER_ARRAY = re.compile(r"\[[\d\s]+\]")


class TokenizedText(NamedTuple):
    text: str
    tokens: list[str] | None
    """The list that `text` was joined from, if any."""

    def find_token_offsets(self) -> list[tuple[int, int]]:
        """Return each token's start and end. The tokens of a plain text are separated by whitespace."""
        if self.tokens is None:
            return [match.span() for match in re.finditer(r"\S+", self.text)]
        starts = accumulate((len(token) + 1 for token in self.tokens), initial=0)
        return [(start, start + len(token)) for token, start in zip(self.tokens, starts, strict=False)]


def parse_list(cell: str) -> list[Any] | None:
    """Return the list that `cell` spells in JSON or as Python or NumPy print it, or else None."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if INTEGER_ARRAY.fullmatch(cell):
        return list(map(int, cell[1:-1].split()))
    for parse in (json.loads, _parse_python_literal):
        try:
            value = parse(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, list) else None
    return None


def parse_text(cell: str) -> TokenizedText:
    """Join a list of strings with spaces. Any other cell is a plain text, and stays as it is."""
    tokens = parse_list(cell)
    if tokens is None or not all(isinstance(token, str) for token in tokens):
        return TokenizedText(cell, None)
    return TokenizedText(convert_to_text(" ".join(tokens)), tokens)


def read_texts(table: Table, column: str) -> list[TokenizedText]:
    """Read `column`, or else the first of `FALLBACK_COLUMNS` that `table` has."""
    name = next(filter(table.has_column, [column, *FALLBACK_COLUMNS]), column)
    return table.parse_column(name, "data.text", parse_text)


def _parse_python_literal(cell: str) -> Any:
    if STRING_ARRAY.fullmatch(cell):
        cell = f"[{', '.join(STRING_LITERAL.findall(cell))}]"
    with warnings.catch_warnings(action="ignore"):  # An invalid escape sequence is a SyntaxWarning.
        return ast.literal_eval(cell)
