"""Batched top-k sampling from a transformers model in this process.

Each request has a separate random generator, so its completion depends neither on its batch nor on where a run resumed.
"""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessor, LogitsProcessorList

from foldwise.backbones.resolver import BackboneReference
from foldwise.config.generation import ResolvedGenerateConfig
from foldwise.core.errors import UserError
from foldwise.generation.cache import Completion, CompletionCallback, CompletionRequest

logger = logging.getLogger(__name__)

TOP_K = 50


class _SeededSampler(LogitsProcessor):
    """Samples each row's next token, and masks all other tokens, so that greedy search selects it."""

    def __init__(self, requests: list[CompletionRequest], temperature: float) -> None:
        self.generators = [torch.Generator().manual_seed(request.seed) for request in requests]
        self.temperature = temperature

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        top_logits, top_ids = scores.topk(min(TOP_K, scores.shape[1]))
        probabilities = (top_logits / self.temperature).softmax(1).cpu()
        sampled_indices = [
            torch.multinomial(row, 1, generator=generator)
            for row, generator in zip(probabilities, self.generators, strict=True)
        ]
        sampled_ids = top_ids.gather(1, torch.stack(sampled_indices).to(top_ids.device))
        return torch.full_like(scores, -torch.inf).scatter(1, sampled_ids, 0.0)


class LocalBackend:
    def __init__(self, config: ResolvedGenerateConfig, backbone: BackboneReference, raw_directory: Path) -> None:
        self.raw_directory = raw_directory
        self.config = config
        self.backbone = backbone
        self.batch_size = config.batch_size

    @cached_property
    def _tokenizer_and_model(self) -> tuple[Any, Any]:
        """Loaded on first use, because a run with only cache hits needs neither."""
        model_directory = self.backbone.get_directory(self.raw_directory)
        device = PartialState().device
        try:
            tokenizer = AutoTokenizer.from_pretrained(model_directory, trust_remote_code=False, padding_side="left")
            # Half precision is emulated on most CPUs, and then far slower.
            dtype = torch.float32 if device.type == "cpu" else "auto"
            model: Any = AutoModelForCausalLM.from_pretrained(model_directory, trust_remote_code=False, dtype=dtype)
            model.to(device).eval()
        except Exception as error:  # transformers, safetensors, tokenizers and torch raise different types.
            raise UserError(
                f"params.yaml: generate.model: {self.backbone.name} could not be loaded "
                f"({str(error).strip().partition('\n')[0]}). "
                "Name a causal language model that fits in memory and needs no custom code, or use a server."
            ) from None
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer, model

    def __call__(self, requests: list[CompletionRequest], callback: CompletionCallback) -> None:
        # Sorting by length minimizes padding. With the longest first, a prompt that is too long fails immediately.
        pending_requests = sorted(requests, key=lambda request: -len(request.prompt))
        while batch := pending_requests[: self.batch_size]:
            try:
                completions = self._complete_batch(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise UserError(
                        "the GPU ran out of memory on a single prompt. "
                        "Lower generate.max_tokens or name a smaller generate.model in params.yaml."
                    ) from None
                self.batch_size = len(batch) // 2
                logger.warning(f"Out of memory. Continuing with a batch_size of {self.batch_size}.")
                continue
            for request, completion in zip(batch, completions, strict=True):
                callback(request, completion)
            del pending_requests[: len(batch)]

    def _complete_batch(self, batch: list[CompletionRequest]) -> list[Completion]:
        tokenizer, model = self._tokenizer_and_model
        max_tokens = self.config.max_tokens
        chats = [[{"role": "user", "content": request.prompt}] for request in batch]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
        ).to(model.device)
        prompt_length = inputs["input_ids"].shape[1]
        max_length = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        if max_length and prompt_length + max_tokens > max_length:
            raise UserError(
                f"params.yaml: generate: a prompt of {prompt_length:,} tokens and a reply of {max_tokens:,} exceed "
                f"the {max_length:,} that {self.backbone.name} can read. "
                "Lower max_tokens or examples, or shorten the prompts."
            )
        eos = model.generation_config.eos_token_id  # None, an id or a list of ids.
        eos_ids = {*(eos if isinstance(eos, list) else [eos]), tokenizer.eos_token_id} - {None}
        output = model.generate(
            input_ids=inputs["input_ids"],
            attention_mask=inputs["attention_mask"],
            logits_processor=LogitsProcessorList([_SeededSampler(batch, self.config.temperature)]),
            do_sample=False,
            num_beams=1,
            max_new_tokens=max_tokens,
            eos_token_id=sorted(eos_ids) or None,
            pad_token_id=tokenizer.pad_token_id,
        )
        return [
            Completion(
                tokenizer.decode(token_ids, skip_special_tokens=True), "whole" if eos_ids & set(token_ids) else "cut"
            )
            for token_ids in output[:, prompt_length:].tolist()
        ]
