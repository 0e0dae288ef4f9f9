"""`--format transformers`: a directory that `transformers.pipeline("text-classification", ...)` loads."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel, TextClassificationPipeline

from foldwise.core.arrays import FloatArray
from foldwise.core.errors import UserError
from foldwise.core.files import write_json
from foldwise.exporting.model_card import write_model_card
from foldwise.exporting.single_model import KAGGLE_HINT, SingleModel, copy_modules
from foldwise.exporting.standalone import modeling_foldwise, pipeline_foldwise, text_processing
from foldwise.exporting.standalone.modeling_foldwise import FoldwiseConfig, FoldwiseForSequenceClassification
from foldwise.exporting.standalone.pipeline_foldwise import FoldwisePipeline
from foldwise.exporting.stock_classes import PAIRED_UNIT_LAYERS, build_stock_model
from foldwise.exporting.verification import BATCH_SIZE, verify_export
from foldwise.neural.modeling import pooling
from foldwise.neural.modeling.pretrained import silence_transformers
from foldwise.neural.tokenization.examples import TOKENIZER_FILE

AUTO_MAP = {
    "AutoConfig": "modeling_foldwise.FoldwiseConfig",
    "AutoModelForSequenceClassification": "modeling_foldwise.FoldwiseForSequenceClassification",
}
# With its alias, which would otherwise select the stock pipeline.
PROBLEM_TYPE_BY_ACTIVATION = {
    "softmax": "single_label_classification",
    "sigmoid": "multi_label_classification",
    "identity": "regression",
}
CUSTOM_PIPELINES = {
    task: {"impl": "pipeline_foldwise.FoldwisePipeline", "pt": ["AutoModelForSequenceClassification"]}
    for task in ("text-classification", "sentiment-analysis")
}


@silence_transformers()
def export_transformers(model: SingleModel, output_directory: Path, scores: Mapping[str, float]) -> None:
    """Write and verify the model, its tokenizer, any code that they need, and a model card with `scores`."""
    hint = f"Use --format onnx. {KAGGLE_HINT}"
    if model.pair_settings:
        raise UserError(f"{model.directory} reads text pairs, and this format reads one text per row. {hint}")
    if model.settings.context_columns:
        raise UserError(f"{model.directory} reads data.context, and this format reads one text per row. {hint}")
    if model.member.manifest.has_custom_code:
        raise UserError(f"{model.directory} has a custom pooling head, which this format does not support. {hint}")
    if not model.family.is_listed:
        raise UserError(f"{model.directory} is from an unlisted backbone family, which this format lacks. {hint}")
    classifier = _build_classifier(model)
    has_custom_model = isinstance(classifier, FoldwiseForSequenceClassification)
    has_custom_pipeline = not _is_stock_pipeline_exact(model, classifier)
    if has_custom_model:
        copy_modules(output_directory, modeling_foldwise, pooling)
    if has_custom_pipeline:
        copy_modules(output_directory, pipeline_foldwise, text_processing)
        classifier.config.update({"custom_pipelines": CUSTOM_PIPELINES, "text_processing": model.dump_settings()})
    classifier.save_pretrained(output_directory)
    _save_tokenizer(model, output_directory)
    write_model_card(
        model,
        output_directory,
        scores,
        "transformers",
        architecture=type(classifier).__name__,
        has_custom_pipeline=has_custom_pipeline,
    )
    del classifier
    # The classes are imported from foldwise, because trust_remote_code would copy their files to the user's cache.
    model_class: Any = FoldwiseForSequenceClassification if has_custom_model else AutoModelForSequenceClassification
    pipeline = (FoldwisePipeline if has_custom_pipeline else TextClassificationPipeline)(
        model=model_class.from_pretrained(output_directory),
        tokenizer=AutoTokenizer.from_pretrained(output_directory, trust_remote_code=False),
        device="cpu",
    )
    verify_export(model, partial(_predict_rows, model, pipeline))


@torch.no_grad()
def _build_classifier(model: SingleModel) -> PreTrainedModel:
    settings = model.settings
    head = model.network.head
    backbone: Any = model.network.encoder.backbone
    # These keys name the code of the pretrained model, which trust_remote_code would run instead of the export.
    for key in ("auto_map", "custom_pipelines"):
        vars(backbone.config).pop(key, None)
    # For classification, `scale` is 1 and `centre` is 0.
    weight = head.linear.weight * head.scale[:, None]
    bias = head.linear.bias * head.scale + head.centre
    options: dict[str, Any] = {
        "id2label": dict(enumerate(settings.labels)),
        "label2id": {label: index for index, label in enumerate(settings.labels)},
        # Without "regression", the pipeline applies a sigmoid to one output and a softmax to several.
        "problem_type": PROBLEM_TYPE_BY_ACTIVATION[model.member.task.activation],
    }
    pooling_name = model.member.training_config.pooling
    pools_last = model.member.example_builder.pools_last_token
    if pooling_name == "first":
        if stock_model := build_stock_model(backbone, weight, bias, options, settings.max_length, pools_last):
            return stock_model
        if pools_last:
            raise UserError(f"{model.directory} pools its last token, which needs XLNet here. Use --format onnx.")
    encoder_settings = backbone.config.to_dict()
    for key in ("_name_or_path", "architectures", "dtype", "id2label", "label2id"):
        encoder_settings.pop(key, None)
    if rope_parameters := encoder_settings.get("rope_parameters"):
        # transformers 4 reads ModernBERT's RoPE bases from these keys, and silently uses its defaults without them.
        encoder_settings["global_rope_theta"] = rope_parameters["full_attention"]["rope_theta"]
        encoder_settings["local_rope_theta"] = rope_parameters["sliding_attention"]["rope_theta"]
    options |= {
        "auto_map": AUTO_MAP,
        "encoder_settings": encoder_settings,
        "pooling": pooling_name,
        "pooled_size": weight.shape[1],
        "max_sequence_length": settings.max_length,
    }
    classifier = FoldwiseForSequenceClassification(FoldwiseConfig(**options))
    classifier.encoder.load_state_dict(backbone.state_dict())
    classifier.pool.load_state_dict(head.pool.state_dict())
    classifier.classifier.load_state_dict({"weight": weight, "bias": bias})
    return classifier


def _is_stock_pipeline_exact(model: SingleModel, classifier: PreTrainedModel) -> bool:
    """The stock pipeline truncates only on request, so a longer input must be an error: positions must be absolute."""
    settings = model.settings
    return (
        classifier.config.model_type in PAIRED_UNIT_LAYERS
        and settings.long_texts == "start"
        and settings.paragraph_id is None
        and not (settings.divisors or settings.cut_points or settings.label_thresholds)
        and (settings.is_classification or len(settings.labels) == 1)  # It would return only the largest target.
    )


def _save_tokenizer(model: SingleModel, output_directory: Path) -> None:
    builder = model.member.example_builder
    backbone: Any = model.network.encoder.backbone
    builder.tokenizer.save(str(output_directory / TOKENIZER_FILE))
    tokenizer_config = {
        # The generic class uses tokenizer.json unchanged. A family's class would rebuild it with its own defaults.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": model.settings.max_length,
        "model_input_names": ["input_ids", "attention_mask"],
        "pad_token": builder.tokenizer.id_to_token(backbone.config.pad_token_id or 0),
        "padding_side": "left"
        if builder.pools_last_token and model.member.training_config.pooling == "first"
        else "right",
        "split_special_tokens": True,
    }
    write_json(output_directory / "tokenizer_config.json", tokenizer_config)


def _predict_rows(model: SingleModel, pipeline: Any, rows: list[dict[str, str]]) -> FloatArray:
    texts = [row[model.settings.text_column] for row in rows]
    results = pipeline(texts, top_k=None, truncation=True, batch_size=BATCH_SIZE)
    scores_by_label = [{item["label"]: item["score"] for item in result} for result in results]
    return np.array([[scores[label] for label in model.settings.labels] for scores in scores_by_label])
