"""The standalone `TextProcessor` of an export must build the same sequences as `ExampleBuilder`."""

import numpy as np
import pandas as pd
import pytest

from foldwise.exporting.single_model import SingleModel
from foldwise.exporting.standalone.text_processing import TextProcessor
from tests.support.single_models import save_single_model
from tests.support.tiny_models import FILLER


def load_processor(directory, **options):
    model = SingleModel.load(save_single_model(directory, **options), trust_code=False)
    builder = model.member.example_builder
    return TextProcessor(builder.tokenizer, model.dump_settings()), builder


@pytest.mark.parametrize(
    "options",
    [
        {"max_length": 31},
        {"long_texts": "start", "paragraph_token": True},
        {"long_texts": "windows", "window_overlap": 0.4},
        {"long_texts": "windows", "context": ["a", "b", "c"]},
        {"context": ["a", "b", "c"], "context_tokens": [3, 0, 5]},
    ],
)
def test_text_processor_matches_example_builder(tmp_path, options):
    processor, builder = load_processor(tmp_path, **options)
    rng = np.random.default_rng(0)
    columns = ["text", *options.get("context", [])]
    words = [*FILLER, "\n", "[SEP]"]
    rows = [{name: " ".join(rng.choice(words, int(rng.exponential(25)))) for name in columns} for _ in range(200)]
    frame = pd.DataFrame(rows).rename(columns={"a": "context_0", "b": "context_1", "c": "context_2"})
    expected = [
        (example.input_ids.tolist(), example.second_segment_start, example.spans[0].weight)
        for example in builder.build_examples(frame)
    ]
    assert [window for row in rows for window in processor.encode_row(row)] == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [("good", r"pass \[row\]"), (["good"], "title.* is missing"), ([{"text": None, "title": ""}], "must be a str")],
)
def test_text_processor_rejects_invalid_rows(tmp_path, rows, message):
    processor, _ = load_processor(tmp_path, context=["title"])
    with pytest.raises((TypeError, ValueError), match=message):
        processor.predict(None, rows)
