"""Prompt chaining: topics, then a source text for each topic, then its answers.

A request depends only on its index and on the completions that it builds on, so a larger run reuses a smaller one's.
"""

import logging
import random
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from foldwise.config.generation import ResolvedGenerateConfig, render_template
from foldwise.core import columns
from foldwise.core.errors import UserError
from foldwise.generation.cache import CompletionBackend, CompletionCache, CompletionRequest
from foldwise.generation.filtering import CompletionFilter

logger = logging.getLogger(__name__)

EXAMPLES_HEADING = "Here are real texts of this kind. Match their style and length, but do not copy them."


@dataclass(frozen=True)
class _PartialSample:
    indices: tuple[int, ...]
    """The topic's index and, from the last step on, the answer's."""
    fields: dict[str, str]
    """The values of the placeholders that are filled so far."""


def create_backend(config: ResolvedGenerateConfig, raw_directory: Path) -> CompletionBackend:
    """Return the backend. Each is imported here, so that a server needs no torch, and a local model no openai."""
    if config.backbone:
        from foldwise.generation.local_backend import LocalBackend

        return LocalBackend(config, config.backbone, raw_directory)
    from foldwise.generation.openai_backend import OpenAiBackend

    return OpenAiBackend(config)


class CorpusGenerator:
    def __init__(
        self, config: ResolvedGenerateConfig, backend: CompletionBackend, examples: list[str], cache_path: Path
    ) -> None:
        """`examples` are the training texts from which `{examples}` is sampled."""
        self.config = config
        self.cache = CompletionCache(config, backend, cache_path)
        self.examples = examples
        self.counts: dict[str, dict[str, int]] = {}
        """Per step, the number of completions with each filter outcome."""

    def generate_corpus(self) -> pd.DataFrame:
        """Return one row per answer, with the columns `text`, `context_0`, ... and `generated_by`."""
        config = self.config
        samples = [
            _PartialSample(
                (index,), {"number": str(index + 1), "subject": config.subjects[index % len(config.subjects)]}
            )
            for index in range(config.topics)
        ]
        samples = self._generate_field("topic", config.topic_prompt, samples)
        if config.generates_sources:
            samples = self._generate_field("source", config.source_prompt, samples)
        qualities = config.qualities
        samples = [
            _PartialSample((*sample.indices, index), sample.fields | {"quality": qualities[index % len(qualities)]})
            for sample in samples
            for index in range(config.answers)
        ]
        rows = pd.DataFrame([sample.fields for sample in self._generate_field("answer", config.answer_prompt, samples)])
        context = {f"{columns.CONTEXT_PREFIX}{index}": rows.get(name, "") for index, name in enumerate(config.context)}
        return pd.DataFrame({"text": rows["answer"], **context, "generated_by": config.model}, dtype=str)

    def _generate_field(self, name: str, template: str, samples: list[_PartialSample]) -> list[_PartialSample]:
        """Return the samples for which the model wrote a usable field `name`, with that field added."""
        requests = []
        prompt_texts_by_sample = []
        for sample in samples:
            rng = random.Random(f"{self.config.seed} {name} {sample.indices}")
            seed = rng.getrandbits(31)
            examples = rng.sample(self.examples, min(self.config.examples, len(self.examples)))
            example_block = "\n\n".join([EXAMPLES_HEADING, *examples]) if examples else ""
            prompt = render_template(template, sample.fields | {"examples": example_block})
            requests.append(CompletionRequest(prompt, seed))
            earlier_fields = [sample.fields.get("topic", ""), sample.fields.get("source", "")]
            prompt_texts_by_sample.append([prompt, *examples, *earlier_fields])

        step = f"{name}s"
        completions = self.cache.get_completions(requests, step)
        completion_filter = CompletionFilter()
        accepted_samples = []
        for sample, completion, prompt_texts in zip(samples, completions, prompt_texts_by_sample, strict=True):
            quality = sample.fields["quality"] if "{quality}" in template else None
            if text := completion_filter.filter_completion(completion, prompt_texts, quality):
                accepted_samples.append(_PartialSample(sample.indices, sample.fields | {name: text}))
        summary = completion_filter.format_summary()
        if not accepted_samples:
            raise UserError(
                f"params.yaml: generate: {self.config.model} wrote no usable {name}: {summary} Change {name}_prompt, "
                f"max_tokens or model. Its replies are cached in {self.cache.path}; delete that to request new ones."
            )
        logger.info(f"{step}: {summary}")
        if completion_filter.counts["repeated"] > len(accepted_samples):
            hint = ", and check that the server samples: some need generate.extra_body" if self.config.url else ""
            logger.warning(f"Most {step} are duplicates. Vary {name}_prompt or raise generate.temperature{hint}.")
        self.counts[step] = dict(completion_filter.counts)
        return accepted_samples
