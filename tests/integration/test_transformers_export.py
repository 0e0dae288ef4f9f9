"""`foldwise export --format transformers`, loaded in a process that cannot import foldwise."""

from pathlib import Path

import numpy as np
import pytest
from transformers import AutoModel, AutoTokenizer, pipeline

from foldwise import Predictor
from foldwise.core.files import read_json
from foldwise.tasks.base import Thresholds
from tests.support.cli import run_cli
from tests.support.single_models import (
    ONE_TARGET,
    TEXTS,
    TWO_TARGETS,
    run_without_foldwise,
    save_single_model,
    save_xlnet_backbone,
)

CUSTOM_CLASS = "FoldwiseForSequenceClassification"
FIRST = {"pooling": "first"}
LEVELS = Thresholds(levels=[[1.0, 2.0, 5.0]], cut_points=[[2.0, 3.0]])
# By name, the expected class and the arguments of `save_single_model`.
CASES = {
    "bert": (CUSTOM_CLASS, {"thresholds": Thresholds(divisors=[0.01, 0.9, 0.09])}),
    "roberta": (CUSTOM_CLASS, {"task": ONE_TARGET, "pooling": "attention", "paragraph_token": True}),
    "modernbert": (CUSTOM_CLASS, {"task": TWO_TARGETS, "pooling": "mean_max", "long_texts": "windows"}),
    "mpnet": (CUSTOM_CLASS, {"pooling": "first_last", "thresholds": LEVELS}),
    "deberta-v2": ("DebertaV2ForSequenceClassification", FIRST | {"long_texts": "windows"}),
    "deberta": ("DebertaForSequenceClassification", FIRST | {"long_texts": "start"}),
    "xlnet": ("XLNetForSequenceClassification", FIRST),
    "electra": ("ElectraForSequenceClassification", FIRST | {"task": TWO_TARGETS}),
    "distilbert": ("DistilBertForSequenceClassification", FIRST | {"task": ONE_TARGET, "long_texts": "start"}),
}
FORMAT1_MODEL = Path(__file__).parents[1] / "fixtures/format1/regression/refit"
SCRIPT = """
import os, re
from transformers import AutoModelForSequenceClassification, pipeline

def get_error(function, *positional, **options):
    try:
        function(*positional, **options)
    except (ValueError, RuntimeError) as error:
        return str(error)

load_model = AutoModelForSequenceClassification.from_pretrained
result = {}
for name, (directory, texts) in arguments.items():
    result[name] = {
        "pipeline_error": get_error(pipeline, "text-classification", directory),
        "alias_error": get_error(pipeline, "sentiment-analysis", directory),
        "model_error": get_error(load_model, directory, trust_remote_code=False),
    }
for name, (directory, texts) in arguments.items():
    os.chdir(directory)
    exec(re.search("```python(.*?)```", open("README.md").read(), re.DOTALL)[1])
    classifier = pipeline("text-classification", directory, trust_remote_code=True)
    options = {"truncation": True} if name == "distilbert" else {}
    result[name] |= {
        "default": classifier(texts, **options),
        "batched": classifier(texts, top_k=None, batch_size=4, **options),
        "long_text_error": get_error(classifier, "good " * 40),
        "pair_error": get_error(classifier, {"text": "good", "text_pair": "bad"}),
    }
"""


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """By case, the export's directory, `Predictor`'s table, and the results of SCRIPT."""
    root = tmp_path_factory.mktemp("transformers")
    models = {"format1": FORMAT1_MODEL}
    for name, (_, options) in CASES.items():
        backbone = save_xlnet_backbone(root / "xlnet-backbone") if name == "xlnet" else None
        models[name] = save_single_model(root / f"{name}-source", name, backbone=backbone, **options)
    arguments = {}
    for name, model in models.items():
        run_cli("export", model, "--format", "transformers", "-o", root / name)
        # The stock pipeline rejects a lone surrogate.
        arguments[name] = (str(root / name), [text for text in TEXTS if name != "distilbert" or text.isascii()])
    results = run_without_foldwise(SCRIPT, arguments, root)
    return {
        name: (root / name, Predictor.load(models[name]).predict(arguments[name][1]), results[name]) for name in models
    }


@pytest.mark.parametrize("name", [*CASES, "format1"])
def test_pipeline_matches_predictor(exports, name):
    _, expected, result = exports[name]
    is_classification = "stars" in expected
    for row, items in enumerate(result["batched"]):
        actual = {("prob_" if is_classification else "") + item["label"]: item["score"] for item in items}
        assert actual == pytest.approx(expected.iloc[row, 1 + is_classification :].to_dict(), rel=1e-5, abs=1e-5)
    if is_classification:
        assert [item["label"] for item in result["default"]] == expected["stars"].tolist()
    else:
        scores = [[item["score"] for item in np.atleast_1d(items)] for items in result["default"]]
        np.testing.assert_allclose(scores, expected.iloc[:, 1:], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["bert", "mpnet"])
def test_pipeline_applies_thresholds_that_differ_from_argmax(exports, name):
    _, _, result = exports[name]
    assert any(items[0]["score"] < items[1]["score"] for items in result["batched"])


@pytest.mark.parametrize("name", CASES)
def test_export_uses_a_stock_class_where_one_is_exact(exports, name):
    directory, _, result = exports[name]
    assert read_json(directory / "config.json")["architectures"] == [CASES[name][0]]
    assert bool(result["model_error"]) == (CASES[name][0] == CUSTOM_CLASS)


@pytest.mark.parametrize("name", [name for name in CASES if name != "distilbert"])
def test_custom_pipeline_rejects_untrusted_loading_and_pairs(exports, name):
    _, _, result = exports[name]
    assert "trust_remote_code" in result["pipeline_error"]
    assert "trust_remote_code" in result["alias_error"]
    assert "one text per input" in result["pair_error"]


def test_stock_export_has_no_code_and_rejects_an_untruncated_long_text(exports):
    directory, _, result = exports["distilbert"]
    assert not list(directory.glob("*.py"))
    assert result["pipeline_error"] is None
    assert result["long_text_error"]


def test_exported_tokenizer_has_max_length_and_keeps_special_tokens_as_text(exports):
    tokenizer = AutoTokenizer.from_pretrained(exports["deberta"][0])
    assert tokenizer.model_max_length == 32
    assert tokenizer.convert_ids_to_tokens(tokenizer("[SEP]")["input_ids"]) == ["[CLS]", "[", "sep", "]", "[SEP]"]


def test_modernbert_export_has_the_rope_keys_of_transformers_4(exports):
    settings = read_json(exports["modernbert"][0] / "config.json")["encoder_settings"]
    assert (settings["global_rope_theta"], settings["local_rope_theta"]) == (160_000, 10_000)


def test_fold_directory_is_rejected_by_transformers(tmp_path):
    fold_directory = str(save_single_model(tmp_path) / "members/a/fold0")
    with pytest.raises(ValueError, match="foldwise export"):
        pipeline("text-classification", fold_directory)
    with pytest.raises(ValueError, match="foldwise export"):
        AutoModel.from_pretrained(fold_directory)
    with pytest.raises(ValueError, match="tokenizer"):
        AutoTokenizer.from_pretrained(fold_directory)
