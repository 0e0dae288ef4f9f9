"""Added tokens: span markers, span types and the paragraph token.

They are rows of the embedding table beyond the tokenizer's vocabulary. So no text can produce one, every
family can have them, and they pass from MLM to fine-tuning with the other weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tokenizers import Tokenizer

from foldwise.config.training import EncodingConfig

START = "start"
END = "end"
TYPE = "type"
PARAGRAPH = "paragraph"
KINDS_BY_ENCODING = {"joined": [], "markers": [START, END], "types": [TYPE]}


@dataclass(frozen=True)
class MarkerTokens:
    first_id: int
    names: list[str]
    """Each is a kind and a span type, such as `start claim`."""

    @classmethod
    def from_tokenizer(cls, tokenizer: Tokenizer, config: EncodingConfig, span_types: Sequence[str]) -> Self:
        names = [f"{kind} {name}" for name in span_types for kind in KINDS_BY_ENCODING[config.span_encoding]]
        return cls(tokenizer.get_vocab_size(), names + [f"{PARAGRAPH} "] * config.paragraph_token)

    def get_token_id(self, kind: str, span_type: str = "") -> int:
        return self._ids[f"{kind} {span_type}"]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names, self.first_id)}
