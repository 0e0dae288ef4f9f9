"""Synthetic texts with entities that a tiny model can learn, in each input form of token classification."""

import numpy as np
import pandas as pd

from foldwise.config.data import DataConfig
from foldwise.config.plans import PreparePlan
from foldwise.data.prepare import prepare_data
from foldwise.data.tables import write_table
from foldwise.tasks.tags import list_tags
from foldwise.tasks.token_classification import TokenClassificationTask
from tests.support.tiny_models import BAD, FILLER, GOOD

TASK = TokenClassificationTask(["tags"], list_tags(["blame", "praise"]))
PHRASE_COUNTS = (2, 5)


def make_tagged_texts(text_count, seed=0, phrase_counts=PHRASE_COUNTS):
    """Return `id, text, tokens, tags, entities`. An entity has one or two words, and the second is a separate word."""
    rng = np.random.default_rng(seed)
    rows = []
    for row in range(text_count):
        tokens = []
        tags = []
        entities = []
        for _ in range(rng.integers(*phrase_counts)):
            tokens += rng.choice(FILLER, rng.integers(2, 5)).tolist()
            tags += ["O"] * (len(tokens) - len(tags))
            if rng.random() < 0.6:
                label, vocabulary = [("praise", GOOD), ("blame", BAD)][rng.integers(2)]
                words = [vocabulary[rng.integers(3)], vocabulary[3]][: rng.integers(1, 3)]
                start = len(" ".join(tokens)) + 1
                entities.append({"start": start, "end": start + len(" ".join(words)), "label": label})
                tokens += words
                tags += [f"B-{label}", f"I-{label}"][: len(words)]
        text = " ".join(tokens) + "."
        rows.append([f"t{seed}:{row}", text, [*tokens, "."], [*tags, "O"], entities])
    return pd.DataFrame(rows, columns=["id", "text", "tokens", "tags", "entities"])


def write_conll(frame, path):
    sentences = ("".join(map("{}\t{}\n".format, row.tokens, row.tags)) for row in frame.itertuples())
    path.write_text("\n".join(sentences), encoding="utf-8")


def write_json_lines(frame, path):
    frame.to_json(path, orient="records", lines=True)


def prepare_entities(directory, frame=None, folds=2, **data):
    """Prepare `data["train"]`, to which `frame` is first written. The default columns are `text` and `entities`."""
    data = {"task": "token_classification", "train": "train.jsonl", "text": "text", "target": ["entities"]} | data
    if frame is not None:
        write_table(frame, directory / data["train"])
    return prepare_data(PreparePlan(data=DataConfig(**data), folds=folds, seed=0, metric="entity_f1"), directory)
