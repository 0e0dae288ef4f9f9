"""The text classification pipeline, with the truncation and the decision thresholds of a foldwise model."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import TextClassificationPipeline
from transformers.pipelines.base import ChunkPipeline

from foldwise.exporting.standalone.text_processing import TextProcessor


class FoldwisePipeline(TextClassificationPipeline, ChunkPipeline):
    """A chunk pipeline, because a long text can have several windows."""

    @cached_property
    def text_processor(self) -> TextProcessor:
        tokenizer: Any = self.tokenizer
        return TextProcessor(tokenizer.backend_tokenizer, self.model.config.text_processing)

    def check_model_type(self, supported_models: Any) -> None:
        """Accept the custom model class, for which the base class logs an error."""

    def preprocess(self, inputs: Any, **tokenizer_options: Any) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        # The two accepted options describe what this pipeline always does.
        if options := [
            item for item in tokenizer_options.items() if item not in [("truncation", True), ("padding", True)]
        ]:
            raise ValueError(f"this pipeline tokenizes as in training, and does not accept {dict(options)}.")
        if isinstance(inputs, dict):
            if set(inputs) != {"text"}:
                raise ValueError(f"this model reads one text per input, got the keys {list(inputs)}.")
            inputs = inputs["text"]
        windows = self.text_processor.encode_row(inputs)
        for count, window in enumerate(windows, 1):
            input_ids = torch.tensor([window.input_ids])
            yield {
                "input_ids": input_ids,
                "attention_mask": torch.ones_like(input_ids),
                "weight": window.weight,
                "is_last": count == len(windows),
            }

    def _forward(self, model_inputs: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        outputs = self.model(input_ids=model_inputs["input_ids"], attention_mask=model_inputs["attention_mask"])
        return {"logits": outputs.logits, "weight": model_inputs["weight"], "is_last": model_inputs["is_last"]}

    def postprocess(  # type: ignore[override]
        self, model_outputs: Any, function_to_apply: Any = None, top_k: int | None = 1, _legacy: bool = True
    ) -> Any:
        """Return the predicted class first and the others by descending probability, or all outputs in their order."""
        settings = self.text_processor.settings
        logits = torch.cat([output["logits"] for output in model_outputs]).double()
        weights = np.array([output["weight"] for output in model_outputs])
        activations = {"softmax": logits.softmax(1), "sigmoid": logits.sigmoid(), "none": logits}
        default_function = (
            "softmax" if settings.is_classification else "sigmoid" if settings.label_thresholds else "none"
        )
        values = weights @ activations[default_function].numpy()
        scores = weights @ activations[function_to_apply.value if function_to_apply else default_function].numpy()
        results = [
            {"label": label, "score": score} for label, score in zip(settings.labels, scores.tolist(), strict=True)
        ]
        decision = self.text_processor.apply_thresholds(values[None])[0]
        if settings.is_classification:
            results.sort(key=lambda result: (result["label"] != decision, -result["score"]))
        elif settings.cut_points or settings.label_thresholds:
            for result, value in zip(results, decision.tolist(), strict=True):
                result["level" if settings.cut_points else "predicted"] = value
        if not _legacy:
            return results[:top_k]
        return results[0] if settings.is_classification or len(results) == 1 else results
