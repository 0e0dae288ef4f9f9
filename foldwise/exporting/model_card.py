"""The README.md of an export: its usage, outputs and scores."""

import json
from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from foldwise.exporting.single_model import SingleModel


def write_model_card(
    model: SingleModel, output_directory: Path, scores: Mapping[str, float], export_format: str, **fields: object
) -> None:
    """`scores` are by split. `fields` are further variables of the template."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # The user's names appear only as one-line JSON in fenced code blocks, so Markdown never interprets them.
    environment.filters["to_json"] = lambda value: json.dumps(value, ensure_ascii=False)
    settings = model.settings
    sample_row: object = "Your text."
    if settings.context_columns or model.pair_settings:
        sample_row = dict.fromkeys([*settings.context_columns, *model.model.inputs.text_columns], "...")
    card = environment.get_template("model_card.md.j2").render(
        export_format=export_format,
        settings=settings,
        pair=model.pair_settings,
        has_probabilities=model.member.task.has_probabilities,
        sample_row=sample_row,
        metric=model.model.evaluator.metric_name,
        scores=scores,
        is_quantized=model.member.manifest.int8_drift is not None,
        **fields,
    )
    (output_directory / "README.md").write_text(card, encoding="utf-8")
