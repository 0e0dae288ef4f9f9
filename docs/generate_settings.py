"""Generate docs/settings.md and params.schema.json from the docstrings in `foldwise.config`.

Run `python -m docs.generate_settings` after changing a key. With `--check`, it fails if either file is stale.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from inspect import getdoc
from pathlib import Path
from typing import Any

from foldwise.config.json_schema import DEFAULT_MARKER, build_json_schema
from foldwise.config.training import EncodingConfig, OptimizerConfig, TrainingConfig

ROOT = Path(__file__).parents[1]
Schema = dict[str, Any]

HEADER = """\
<!-- Generated from foldwise/config by `python -m docs.generate_settings`. Edit the docstrings there. -->
# Settings

This is the reference for every key of `params.yaml`. [recipes/](../recipes) has complete files. A list of columns,
paths, folds or token counts with one entry may be written as that entry.

[params.schema.json](../params.schema.json) gives completion and validation in any editor that uses the YAML language
server. Put this comment in the first line of `params.yaml`:

```yaml
# yaml-language-server: $schema=params.schema.json
```"""
# The pages that explain a section, by its heading. Links stay out of the docstrings, which editors display too.
RELATED_PAGES = {
    "Top level": ["experiments.md"],
    "Training": ["results.md"],
    "Encoding": ["spans.md", "devices.md"],
    "`lora`": ["decoders.md"],
    "`data`": ["files.md"],
    "`data.spans`": ["spans.md"],
    "`data.lookup`": ["spans.md"],
    "`corpus`": ["unlabelled.md"],
    "`generate`": ["generation.md"],
    "`members.NAME`": ["members.md"],
    "`probes.NAME`": ["members.md"],
    "`imports.NAME`": ["imports.md"],
    "`auxiliary`": ["auxiliary.md"],
    "`student`": ["teaching.md"],
    "`pseudo_label`": ["unlabelled.md"],
    "`blend`": ["scores.md"],
    "`stack`": ["scores.md", "results.md"],
    "`distill`": ["shipping.md"],
}


def render_reference(schema: Schema) -> str:
    """Return the Markdown page, with one table per section of `schema`."""
    properties = schema["properties"]
    shared_keys = [*OptimizerConfig.model_fields, *EncodingConfig.model_fields]
    training_groups = {
        "Training": (TrainingConfig, [key for key in TrainingConfig.model_fields if key not in shared_keys]),
        "Optimizer": (OptimizerConfig, OptimizerConfig.model_fields),
        "Encoding": (EncodingConfig, EncodingConfig.model_fields),
    }
    sections = dict(find_sections(schema, schema["$defs"]))
    headings = {name: format_heading(key_path, schema["$defs"][name]) for name, key_path in sections.items()}
    top_level_keys = [key for key in properties if key not in TrainingConfig.model_fields]
    blocks = [HEADER, render_section("Top level", schema, top_level_keys, headings)]
    for heading, (config_class, keys) in training_groups.items():
        blocks.append(render_section(heading, schema | {"description": getdoc(config_class)}, keys, headings))
    for name, heading in headings.items():
        section = schema["$defs"][name]
        # A training key with the same description as at the top level is documented only there.
        keys = [
            key
            for key, field in section["properties"].items()
            if key not in TrainingConfig.model_fields or field["description"] != properties[key]["description"]
        ]
        blocks.append(render_section(heading, section, keys, headings))
    return "\n\n".join(blocks) + "\n"


def find_sections(section: Schema, definitions: Schema, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the definition name and the key path of each section under `section`, depth first."""
    for key, field in section["properties"].items():
        if prefix.startswith("members.") and key in (
            "mlm",
            "auxiliary",
            "student",
        ):  # The same classes as at the top level.
            continue
        if prefix and key == "lora":
            continue
        key_path = f"{prefix}{key}.NAME" if "additionalProperties" in field else prefix + key
        for name in list_references(field):
            yield name, key_path
            yield from find_sections(definitions[name], definitions, f"{key_path}.")


def list_references(field: Schema) -> list[str]:
    return list(dict.fromkeys(re.findall(r"#/\$defs/(\w+)", json.dumps(field))))


def format_heading(key_path: str, section: Schema) -> str:
    if kind := section["properties"].get("kind"):
        return f"`{key_path}` with `kind: {kind['const']}`"
    return f"`{key_path}`"


def render_section(heading: str, section: Schema, keys: Iterable[str], headings: dict[str, str]) -> str:
    """Render the table of `keys` after the first paragraph of the section's description."""
    summary, *details = section["description"].split("\n\n")
    rows = ["| key | default | description |", "|---|---|---|"]
    for key in sorted(keys, key=lambda key: format_default(section, key) != "required"):
        field = section["properties"][key]
        description = field["description"].partition(DEFAULT_MARKER)[0]
        choices = [f"`{choice}`" for option in field.get("anyOf", [field]) for choice in option.get("enum", [])]
        if not all(choice in description for choice in choices):
            description += f" One of {', '.join(choices)}."
        if any(option.get("pattern", "").startswith("^custom") for option in field.get("anyOf", [])):
            description += " `custom.NAME` selects [custom code](extending.md)."
        label = f"`{key}`"
        if references := list_references(field):
            label = f"[{label}](#{get_anchor(headings[references[0]])})"
        rows.append(f"| {label} | {format_default(section, key)} | {description} |")
    blocks = [f"## {heading}", summary, "\n".join(rows), *details]
    if pages := RELATED_PAGES.get(heading):
        blocks.append(f"See also: {', '.join(f'[{page}]({page})' for page in pages)}.")
    return "\n\n".join(blocks)


def format_default(section: Schema, key: str) -> str:
    field = section["properties"][key]
    if key in section.get("required", []):
        return "required"
    if explicit_default := field["description"].partition(DEFAULT_MARKER)[2]:
        return explicit_default.removesuffix(".")
    match default := field.get("default", {}):
        case None:
            return "none"
        case bool():
            return str(default).lower()
        case int():
            return f"{default:,}"
        case float():
            return f"{default:g}".replace("e-0", "e-")
        case list():
            return f"`[{', '.join(map(str, default))}]`"
        case "{}":
            return "`'{}'`"
    return f"`{default}`"


def get_anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def main() -> None:
    schema = build_json_schema()
    contents = {"docs/settings.md": render_reference(schema), "params.schema.json": json.dumps(schema, indent=1) + "\n"}
    for name, content in contents.items():
        path = ROOT / name
        if "--check" not in sys.argv:
            path.write_text(content, "utf-8")
        elif not path.is_file() or path.read_text("utf-8") != content:
            raise SystemExit(f"{name} is stale. Run `python -m docs.generate_settings`.")


if __name__ == "__main__":
    main()
