"""Baseline: token classification with the Hugging Face Trainer, as in its NER example. Imports no foldwise.

Usage: python trainer_tokens.py TRAIN.conll BACKBONE --lr 1e-4 [--epochs 3] [--test TEST.conll]

Without --test, every fourth training sentence is held out and scored, for tuning. The output is one line of JSON.
"""

import argparse
import json
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from seqeval.metrics import f1_score, precision_score, recall_score
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

IGNORE_INDEX = -100
Sentence = list[list[str]]


def read_sentences(path: Path) -> list[Sentence]:
    blocks = re.split(r"\n\s*\n", path.read_text(encoding="utf-8").strip())
    return [[line.split("\t") for line in block.split("\n")] for block in blocks]


def encode_sentence(sentence: Sentence, tokenizer: Any, tags: list[str]) -> dict[str, list[int]]:
    """Label the first token of each word. A word without tokens becomes the unknown token, so that it is scored."""
    words = [word if tokenizer.tokenize(word) else tokenizer.unk_token for word, _ in sentence]
    encoding = tokenizer(words, is_split_into_words=True)
    word_ids = encoding.word_ids()
    labels = [
        IGNORE_INDEX if word_id in (None, previous_id) else tags.index(sentence[word_id][1])
        for word_id, previous_id in zip(word_ids, [None, *word_ids], strict=False)
    ]
    return {"input_ids": encoding["input_ids"], "labels": labels}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("train", type=Path)
    parser.add_argument("backbone")
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--test", type=Path)
    options = parser.parse_args()
    sentences = read_sentences(options.train)
    tags = sorted({tag for sentence in sentences for _, tag in sentence})
    scored_sentences = read_sentences(options.test) if options.test else sentences[::4]
    train_sentences = [sentence for index, sentence in enumerate(sentences) if options.test or index % 4]

    set_seed(42)
    tokenizer = AutoTokenizer.from_pretrained(options.backbone)
    model = AutoModelForTokenClassification.from_pretrained(options.backbone, num_labels=len(tags))
    with TemporaryDirectory() as output_directory:
        arguments = TrainingArguments(
            output_directory,
            num_train_epochs=options.epochs,
            per_device_train_batch_size=16,
            learning_rate=options.lr,
            warmup_steps=0.1,
            weight_decay=0.01,
            train_sampling_strategy="group_by_length",
            save_strategy="no",
        )
        rows: Any = [encode_sentence(sentence, tokenizer, tags) for sentence in train_sentences]
        trainer = Trainer(model, arguments, DataCollatorForTokenClassification(tokenizer), rows)
        trainer.train()
        trainer.args.train_sampling_strategy = "random"  # Otherwise the predictions are returned in order of length.
        rows = [encode_sentence(sentence, tokenizer, tags) for sentence in scored_sentences]
        output = trainer.predict(rows)
    predicted_tags = np.array(tags)[np.argmax(output.predictions, 2)]
    word_masks = np.not_equal(output.label_ids, IGNORE_INDEX)
    y_pred = [row[mask].tolist() for row, mask in zip(predicted_tags, word_masks, strict=True)]
    y_true = [[tag for _, tag in sentence] for sentence in scored_sentences]
    scores = {score.__name__: score(y_true, y_pred) for score in (f1_score, precision_score, recall_score)}
    print(json.dumps({"lr": options.lr, "epochs": options.epochs, **scores, "cpu_seconds": time.process_time()}))


if __name__ == "__main__":
    main()
