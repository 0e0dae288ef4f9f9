"""Recognition of token classification data: a column of tags or character offsets, and the text that it annotates."""

import re
from typing import Any

from foldwise.core.errors import UserError, format_names
from foldwise.core.normalization import normalize_name
from foldwise.data.labels.annotations import get_tag_type, has_offsets, parse_entities
from foldwise.data.tables import Table
from foldwise.data.token_lists import parse_list, parse_text
from foldwise.project.column_inference import ColumnProfile
from foldwise.tasks.tags import OUTSIDE_TAG
from foldwise.tasks.token_classification import TokenClassificationTask

SAMPLE_SIZE = 200
ENTITY_NAME_PATTERN = re.compile(r"(.* )?(ner|entity|entities)( .*)?")
TAG_NAME_PATTERN = re.compile(r"(.* )?(tags?|labels?)")
TOKEN_NAME_PATTERN = re.compile(r"(.* )?(tokens?|words?)")
START_KEYS = {"start", "start_offset"}


def infer_entity_columns(table: Table, data: dict[str, Any]) -> dict[str, Any]:
    """Return `task`, `text` and `target` if `table` has entities, and else nothing. `data` holds the user's keys."""
    task_kind = TokenClassificationTask.kind
    if data.get("task", task_kind) != task_kind:
        return {}
    step = max(1, len(table) // SAMPLE_SIZE)
    names = [name for name in table.columns if table.columns.count(name) == 1]
    samples = {name: table.get_text_column(name)[::step] for name in names}
    targets = data.get("target") or names
    candidates = [name for name in targets if table.has_column(name) and _holds_entities(table, name, samples)]
    if "task" in data and "target" in data:
        candidates = targets[:1]
    candidates = [name for name in candidates if _matches_name(name, ENTITY_NAME_PATTERN)] or candidates
    if not candidates and "task" not in data:
        return {}
    if len(candidates) != 1:
        problem = f"could be in any of {format_names(candidates)}" if candidates else "are in none of the columns"
        raise UserError(f"{table.path}: the tags or entity offsets {problem}. Name their column with --target.")
    text = data.get("text") or _find_annotated_column(table, candidates[0], samples, step)
    return {"task": task_kind, "text": text, "target": data.get("target", candidates)}


def _holds_entities(table: Table, name: str, samples: dict[str, list[str]]) -> bool:
    # Entities can be rare, so this sample leaves out the empty lists.
    cells = [cell for cell in table.get_text_column(name) if cell.strip() not in ("", "[]")]
    lists = [parse_list(cell) or cell.split() for cell in cells[:: max(1, len(cells) // SAMPLE_SIZE)]]
    items = [item for items in lists for item in items]
    if has_offsets(items):
        return 2 * sum(map(_is_offset_entity, items)) > len(items)
    tag_count = sum(item == OUTSIDE_TAG or bool(get_tag_type(str(item))) for item in items)
    if OUTSIDE_TAG in items and 2 * tag_count > len(items) and len(items) > 1.5 * len(lists):
        return True
    # Numbered or invalid tags, for which `prepare` explains what is missing.
    if name not in samples or not (_matches_name(name, TAG_NAME_PATTERN) or _matches_name(name, ENTITY_NAME_PATTERN)):
        return False
    token_names = [other for other in samples if other != name and _matches_name(other, TOKEN_NAME_PATTERN)]
    return any(_are_aligned_lists(samples[name], samples[other]) for other in token_names)


def _is_offset_entity(item: Any) -> bool:
    if isinstance(item, dict):
        return not START_KEYS.isdisjoint(item)
    return isinstance(item, list | tuple) and len(item) == 3 and all(str(offset).isdecimal() for offset in item[:2])


def _are_aligned_lists(first_cells: list[str], second_cells: list[str]) -> bool:
    pairs = zip(map(parse_list, first_cells), map(parse_list, second_cells), strict=True)
    return 2 * sum(bool(first and second and len(first) == len(second)) for first, second in pairs) > len(first_cells)


def _find_annotated_column(table: Table, target: str, samples: dict[str, list[str]], step: int) -> str:
    """Return the column that the most labels fit. Ties go to a name like `tokens`, and then to the most varied text."""
    labels = table.get_text_column(target, "data.target")[::step]

    def rank_column(name: str) -> tuple[int, bool, int]:
        fit_count = sum(map(_fits_text, labels, samples[name]))
        return fit_count, _matches_name(name, TOKEN_NAME_PATTERN), len(" ".join(set(samples[name])))

    names = [name for name in samples if normalize_name(name) != normalize_name(target)]
    if not names:
        raise UserError(f"{table.path} has no column besides {target!r}. Add one with the texts or their tokens.")
    return max(names, key=rank_column)


def _fits_text(label_cell: str, text_cell: str) -> bool:
    text = parse_text(text_cell)
    items = parse_list(label_cell) or label_cell.split()
    if not has_offsets(items):
        return len(items) == len(text.find_token_offsets())
    try:
        parse_entities(label_cell, text)
    except UserError:
        return False
    return text.tokens is None


def _matches_name(name: str, pattern: re.Pattern[str]) -> bool:
    return ColumnProfile(name, 0, []).matches_name(pattern)
