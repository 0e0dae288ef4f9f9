"""The `generate` section and its prompt templates."""

import re
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from foldwise.backbones.resolver import BackboneReference
from foldwise.config.fields import NonEmptyString, UniqueStrings
from foldwise.core.base_config import BaseConfig

# Braces that contain quotes do not match, so a prompt can contain JSON.
PLACEHOLDER = re.compile(r"""\{([^{}"'\n]+)\}""")

ContextRole = Literal["topic", "source", "blank"]


class BaseGenerateConfig(BaseConfig):
    """The keys of `generate` that its plan takes unchanged."""

    model: NonEmptyString
    """A causal language model with a chat template, as a Hugging Face name or a directory in `data/raw/`. With `url`,
    the server's name for the model."""
    url: NonEmptyString | None = None
    """The base URL of an OpenAI-compatible server, usually ending in `/v1`. It must not contain credentials or a query.
    Without it, the model runs in the stage's process."""
    key_variable: NonEmptyString | None = None
    """Server only. The upper-case name of the environment variable that holds the API key. Without it no key is
    sent."""
    topics: PositiveInt = 50
    """The number of topics to request. Dropped topics are not replaced."""
    answers: PositiveInt = 10
    """The number of answers to request per topic."""
    subjects: Annotated[UniqueStrings, Field(min_length=1)] = [
        *("history", "biology", "literature", "geography", "technology", "economics", "astronomy", "art", "health"),
        *("government", "physics", "music", "the environment", "sport", "chemistry", "philosophy", "food", "travel"),
    ]
    """The values of `{subject}`, which the topics cycle through, because a repeated prompt gets near-identical replies.
    If many topics are dropped as repeated, list more. Default: 18 school subjects."""
    qualities: Annotated[UniqueStrings, Field(min_length=1)] = ["poor", "excellent", "average", "very poor", "good"]
    """The values of `{quality}`, which a topic's answers cycle through. In the default order, even a few answers cover
    the range."""
    examples: NonNegativeInt = 0
    """The number of few-shot examples in `{examples}`. They are training texts, sampled again for each request."""
    topic_prompt: NonEmptyString = (
        "Write one question about {subject} that a student could answer in a paragraph after reading a short text. "
        "Choose a specific, little-known topic. Reply with the question only."
    )
    """The prompt template for a topic. Default: a question for students."""
    source_prompt: NonEmptyString = (
        "Write a text of about 200 words from which a student could answer this question: {topic}\n"
        "Reply with the text only."
    )
    """The prompt template for a topic's source text. Default: a text of about 200 words."""
    answer_prompt: NonEmptyString = (
        "Text: {source}\n\nQuestion: {topic}\n\n{examples}\n\n"
        "Answer the question in one paragraph, as a student whose work is {quality} in content and wording. "
        "Reply with the student's answer only, and do not mention its quality."
    )
    """The prompt template for an answer. Default: a student's answer in one paragraph."""
    max_tokens: PositiveInt = 512
    """The maximum token count of a reply, including a model's reasoning."""
    temperature: PositiveFloat = 0.9
    """The sampling temperature. It must be above 0, because the answers to one prompt must differ."""
    batch_size: PositiveInt = 8
    """Local model only. The number of prompts per batch. It is halved when the GPU runs out of memory."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    """Server only. The number of concurrent requests, up to 256."""
    retries: NonNegativeInt = 5
    """Server only. The maximum number of retries per request."""
    timeout: PositiveFloat = 120
    """Server only. The timeout of each attempt, in seconds. If the server processes one request at a time, raise it or
    lower `concurrency`."""
    extra_body: NonEmptyString = "{}"
    """Server only. Additional fields for each request, as a JSON object in quotes: `'{"top_p": 0.9}'`. A string
    preserves the JSON types, because all scalars in params.yaml are read as strings."""


class GenerateConfig(BaseGenerateConfig):
    """Synthetic unlabeled text from a language model. The stage is skipped without this section."""

    revision: NonEmptyString | None = None
    """Local model only. A Hub branch, tag or commit. The plan records the commit, or a digest of the directory.
    Default: a cached copy, or else the latest."""
    context: dict[NonEmptyString, ContextRole] = {}
    """The content of each column in `data.context`: `topic`, `source` or `blank`. Without context columns, only the
    answers are kept."""
    weight: PositiveFloat = 1.0
    """The generated text's quota of `corpus.size`, relative to the corpora in `data.external`."""


class ResolvedGenerateConfig(BaseGenerateConfig):
    """The `generate` section after validation, with the model's version pinned."""

    backbone: BackboneReference | None
    """The local model. None if there is a server."""
    context: list[ContextRole]
    """One entry per column of `data.context`."""
    generates_sources: bool
    """Whether source texts are generated."""
    seed: int


def render_template(template: str, values: dict[str, str]) -> str:
    """Substitute `values` for the placeholders in one pass, so that braces in a value are never substituted."""
    if not values["examples"]:
        template = template.replace("{examples}\n\n", "")
    return PLACEHOLDER.sub(lambda match: values[match[1]], template).strip()
