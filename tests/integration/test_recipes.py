"""Each recipe runs end to end, with tiny backbones of the same model families."""

from functools import partial

import pandas as pd
import pytest
import yaml

from foldwise.backbones.families import DECODER_TYPES
from tests.support.decoders import save_tiny_model
from tests.support.entities import make_tagged_texts, write_conll
from tests.support.pairs import make_pairs
from tests.support.project import ROOT
from tests.support.tiny_models import make_essays, make_reviews, save_backbone, save_vectors

FAMILY_BY_NAME_PART = {
    "MiniLM": "bert",
    "deberta-v": "deberta-v2",
    "deberta": "deberta",
    "roberta": "roberta",
    "xlnet": "xlnet",
    "electra": "electra",
    "Llama": "llama",
    "SmolLM2": "llama",
    "Qwen": "qwen2",
    "gemma-2": "gemma2",
}
SMALL_PARAMS = {"folds": 2, "epochs": 1, "max_length": 48, "context_tokens": [4, 8], "stack": {"trees": 5}}


def make_competition_table(project, data, row_count, seed):
    """Return a synthetic table with the competition's column names."""
    if data["task"] == "token_classification":
        return make_tagged_texts(row_count, seed)[["text"]]
    if isinstance(data["text"], list):
        pairs = make_pairs(row_count, seed).rename(
            columns={"winner_tie": "is_duplicate"} if "symmetric" in data else {}
        )
        return pairs.rename(columns=dict(zip(["response_a", "response_b"], data["text"], strict=True)))
    rows = make_essays(row_count // 3, seed) if "spans" in data else make_reviews(row_count, seed)
    table = {data["id"]: rows["id"], data["text"]: rows["text"], "prompt_id": rows.index % 4}
    targets = [data["target"]] if isinstance(data["target"], str) else data["target"]
    table |= dict.fromkeys(targets, rows["score"] if data["task"] == "regression" else (rows["liked"] == "yes") * 1)
    if data["task"] == "multilabel":
        table[data["target"]] = [f"{row % len(data['classes'])},{row % 3}" for row in range(row_count)]
        del table["prompt_id"]
    if spans := data.get("spans"):
        table |= {spans["document"]: rows["essay"], spans["type"]: rows["kind"]}
        (project.raw / "train").mkdir(exist_ok=True)
        for name, document_text in rows[["essay", "whole"]].to_numpy():
            (project.raw / f"train/{name}.txt").write_text(document_text)
    return pd.DataFrame(table)


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_recipe_runs_end_to_end(project, path):
    params = yaml.safe_load(path.read_text())
    params.pop("generate", None)  # A random model writes nothing usable, so a table replaces it.
    data = params["data"] | {"external": ["external.csv"]}
    for seed, (name, row_count) in enumerate({data["train"]: 60, data["test"]: 12, "external.csv": 12}.items()):
        if name.endswith(".conll"):
            write_conll(make_tagged_texts(row_count, seed), project.raw / name)
        else:
            project.write(name, make_competition_table(project, data, row_count, seed))
    for name in data.get("lookup", {}).get("tables", []):
        project.write(name, pd.DataFrame({"prompt_id": range(4)} | dict.fromkeys(data["context"], "ba be bi")))
    for member in params["members"].values():
        for name in member.get("vectors", []):
            (project.raw / name).parent.mkdir(exist_ok=True)
            save_vectors(project.raw / name, informative=True)
        if backbone := member.get("backbone"):
            family = next(family for part, family in FAMILY_BY_NAME_PART.items() if part in backbone)
            layer_count = params.get("layer_groups", 1 + params.get("frozen_layers", 0))
            save_model = save_tiny_model if family in DECODER_TYPES else partial(save_backbone, layers=layer_count)
            member["backbone"] = save_model(project.raw / family, family).name
    params["mlm"]["epochs"] = min(1, params["mlm"]["epochs"])
    overrides = {
        key: params[key] | value if key == "stack" else value for key, value in SMALL_PARAMS.items() if key in params
    }
    (project.root / "params.yaml").write_text(yaml.safe_dump(params | overrides | {"data": data}))
    project.repro()
    assert project.scores["holdout"]["finetune"].keys() == params["members"].keys()
    assert project.scores["holdout"].keys() >= {"final", *params["rounds"]}
