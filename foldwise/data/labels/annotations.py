"""Entity annotations: a cell of tags or of character offsets, as a validated list of entities."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from foldwise.core.errors import Setting, UserError, format_names
from foldwise.core.normalization import normalize_spelling
from foldwise.data.token_lists import TokenizedText, parse_list
from foldwise.tasks.tags import OUTSIDE_TAG

# IOB1, IOB2, BIOES and BILOU.
TAG = re.compile(r"([BIESLU])(?:[-_](.+))?")
CONTINUING_PREFIXES = "IEL"
CLOSING_PREFIXES = "ESLU"
# The type of the tags B and I, which name none.
DEFAULT_TYPE = "entity"
LABEL_KEYS = ("label", "labels", "type", "entity", "entity_group", "entity_type", "tag")
OFFSET_HINT = "Count Unicode characters from 0, with the end excluded. In a CSV file, a line break counts as one."


class Entity(NamedTuple):
    start: int
    end: int
    label: str


def parse_entities(cell: str, text: TokenizedText, tag_names: Sequence[str] = ()) -> list[Entity]:
    """Return the entities of one text in order, or raise a `UserError` that lacks the location.

    Args:
        cell: A list of offsets, a list of tags, or tags separated by whitespace.
        tag_names: The tags that the numbers 0, 1, ... stand for.
    """
    items = parse_list(cell)
    if items is None and cell.lstrip().startswith(("[", "{")):
        raise UserError(f"the cell must hold a list in JSON or Python syntax, got {format_names([cell])}.")
    if items is None:
        items = list(cell.split())
    if not has_offsets(items) and (items or text.tokens):
        return _parse_tags(items, text, tag_names)
    entities = sorted({_parse_offsets(item, text.text) for item in items})
    for first, second in pairwise(entities):
        if second.start < first.end:
            raise UserError(
                f"the entities {tuple(first)} and {tuple(second)} overlap, but a word can have only one tag. "
                "Remove one, or train one model per layer of nested entities."
            )
    return entities


def has_offsets(items: list[Any]) -> bool:
    return any(isinstance(item, dict | list | tuple) for item in items)


def get_tag_type(tag: str) -> str | None:
    """Return the entity type that `tag` names, or None if it is O or not a tag."""
    match = TAG.fullmatch(tag)
    return match and normalize_spelling(match[2] or DEFAULT_TYPE)


def _parse_tags(items: list[Any], text: TokenizedText, tag_names: Sequence[str]) -> list[Entity]:
    """As in conlleval, an I tag that continues no entity of its type starts one, which covers IOB1."""
    offsets = text.find_token_offsets()
    if len(items) != len(offsets):
        raise UserError(f"there are {len(items)} tags for {len(offsets)} tokens. Give each token one tag.")
    entities: list[Entity] = []
    open_type = None
    for number, (item, (start, end)) in enumerate(zip(items, offsets, strict=True), 1):
        tag = str(item).strip()
        if tag.isdecimal() and int(tag) < len(tag_names):
            tag = tag_names[int(tag)]
        if tag == OUTSIDE_TAG:
            open_type = None
            continue
        entity_type = get_tag_type(tag)
        if not entity_type:
            message = (
                f"the tag of token {number}, {text.text[start:end]!r}, must be like O, B-TYPE or I-TYPE, got {tag!r}."
            )
            if tag.isdecimal():
                raise UserError(
                    f"{message} List the tags in the order of their numbers with ", Setting("data.classes"), "."
                )
            raise UserError(f"{message} Correct it.")
        if entity_type == open_type and tag[0] in CONTINUING_PREFIXES:
            start = entities.pop().start
        entities.append(Entity(start, end, entity_type))
        open_type = None if tag[0] in CLOSING_PREFIXES else entity_type
    return entities


def _parse_offsets(item: Any, text: str) -> Entity:
    """Parse `[start, end, label]` or an object with those keys. Whitespace around the entity is excluded."""
    fields = item
    if isinstance(item, dict):
        label = next((item[key] for key in LABEL_KEYS if item.get(key) is not None), None)
        fields = [item.get("start", item.get("start_offset")), item.get("end", item.get("end_offset")), label]
    try:
        start, end, label = fields
        if isinstance(label, list):  # As in Label Studio.
            (label,) = label
        start, end = (int(str(offset).removesuffix(".0")) for offset in (start, end))
    except (TypeError, ValueError):
        label = None
    if not isinstance(label, str | int) or not str(label).strip():
        raise UserError(
            'an entity must be like [0, 5, "city"] or {"start": 0, "end": 5, "label": "city"}, '
            f"got {str(item)[:100]}. Give it two integer offsets and one label."
        )
    if not 0 <= start < end <= len(text):
        raise UserError(
            f"the offsets must be ascending and from 0 to the text's length, {len(text)}, got {start} and {end}. "
            + OFFSET_HINT
        )
    entity_text = text[start:end].strip()
    expected_text = item.get("text") if isinstance(item, dict) else None
    if not entity_text or (isinstance(expected_text, str) and expected_text.strip() != entity_text):
        expected = format_names([expected_text]) if expected_text else "an entity"
        raise UserError(
            f"the offsets {start} and {end} must enclose {expected}, got {format_names([text[start:end]])}. "
            + OFFSET_HINT
        )
    start = text.index(entity_text, start)
    return Entity(start, start + len(entity_text), normalize_spelling(str(label)))
