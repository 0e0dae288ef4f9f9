"""Heuristic filtering of completions. The patterns for refusals and quality labels match English only."""

import re
from collections import Counter
from collections.abc import Iterable

from foldwise.data.duplicates import normalize_texts
from foldwise.generation.cache import Completion

# These names are keys of counts.json.
DROP_REASONS = ["refused", "empty", "repeated", "graded"]

THINKING = re.compile(r"\A.*</think>|<think>.*", re.S)
PREAMBLE = re.compile(r"\A(?:(?:sure|certainly|of course|okay)[!,.]\s*)?here(?:'s|\u2019s| is| are)\b[^\n.]*:\s*", re.I)
HEADING = re.compile(r"\A[#*\s]*(?:student(?:'s)? )?(?:question|topic|text|answer|response)\**:[*\s]*", re.I)
UP_TO_LAST_SENTENCE_END = re.compile(r""".*(?:(?<!\d)[.!?]["')\u201d]*(?=\s|\Z)|[\u3002\uff01\uff1f])""", re.S)
# A poor answer may well say "I can't remember", so the verb has to be an assistant's.
REFUSAL = re.compile(
    r"\bas an ai\b(?:,| language| model| assistant)"
    r"|\bI(?:'m| am) (?:just |only )?an? (?:ai|(?:large )?language model)\b"
    r"|\A(?:(?:I(?:'m| am) sorry|I apologi[sz]e|sorry|unfortunately)\W+(?:but )?)?"
    r"I(?: can't| cannot| can not| won't| will not|(?:'m| am) (?:unable|not able) to) "
    r"(?:assist|help(?! but)|comply|fulfil|provide|generate|create|write|produce|answer|do that)",
    re.I,
)
QUALITY_NOUN = r"(?:quality|grade|rating|score|level)"
ANSWER_NOUN = r"(?:answer|response|summary|essay|review|student|work)"
# Degenerate repetition leaves few distinct n-grams.
REPETITION_NGRAM_SIZE = 4
MIN_DISTINCT_NGRAM_RATIO = 0.5


class CompletionFilter:
    """Filters the completions of one step. Of two duplicates the first is kept, so the order must be fixed."""

    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(["asked", "kept", *DROP_REASONS, "cut"], 0))
        self._accepted_keys: set[str] = set()

    def filter_completion(self, completion: Completion, prompt_texts: Iterable[str], quality: str | None) -> str | None:
        """Return the text without boilerplate, or None if it is dropped. It must not copy any of `prompt_texts`."""
        text = _strip_boilerplate(completion, quality)
        key, *prompt_keys = normalize_texts([text, *prompt_texts])
        if completion.status == "refused" or REFUSAL.search(text.replace("\u2019", "'")):
            outcome = "refused"
        elif not any(map(str.isalnum, text)):
            outcome = "empty"
        elif key in self._accepted_keys or key in prompt_keys or _is_repetitive(text):
            outcome = "repeated"
        elif quality and _mentions_quality(text, quality):
            outcome = "graded"
        else:
            outcome = "kept"
        self.counts.update(["asked", outcome])
        if outcome != "kept":
            return None
        self._accepted_keys.add(key)
        self.counts["cut"] += completion.status == "cut"
        return text

    def format_summary(self) -> str:
        dropped = ", ".join(f"{self.counts[reason]:,} {reason}" for reason in DROP_REASONS)
        truncated = f" {self.counts['cut']:,} of those kept reached max_tokens." if self.counts["cut"] else ""
        return f"kept {self.counts['kept']:,} of {self.counts['asked']:,}; dropped {dropped}.{truncated}"


def _strip_boilerplate(completion: Completion, quality: str | None) -> str:
    text = PREAMBLE.sub("", THINKING.sub("", completion.text).strip())
    if quality:
        level = re.escape(quality)
        label = rf"(?:{QUALITY_NOUN}\W{{1,5}})?{level}(?:[ -]{QUALITY_NOUN})?(?: {ANSWER_NOUN})?"
        whole_line = rf"^[^\w\n]*{label}[^\w\n]*$"
        prefix = rf"\A[#* ]*{label}\**:\**"
        bracketed = rf" ?[(\[]{label}[)\]]"
        text = re.sub(f"{whole_line}|{prefix}|{bracketed}", "", text, flags=re.I | re.M)
    text = HEADING.sub("", text).strip()
    if completion.status == "cut" and (match := UP_TO_LAST_SENTENCE_END.match(text)):
        text = match[0]
    return text[1:-1].strip() if re.fullmatch(r'"[^"]*"', text) else text


def _mentions_quality(text: str, quality: str) -> bool:
    """Return whether the text states its `quality`. The word alone does not count: "the poor farmer" is content."""
    level = re.escape(quality)
    phrases = [
        rf"{level}[ -](?:{QUALITY_NOUN}|{ANSWER_NOUN})",
        rf"{QUALITY_NOUN}\W{{1,5}}{level}",
        rf"(?:{QUALITY_NOUN}|{ANSWER_NOUN}) (?:is|was) {level}",
    ]
    is_description = len(quality.split()) > 2
    return bool(re.search(rf"(?<!\w)(?:{level if is_description else '|'.join(phrases)})(?!\w)", text, re.I))


def _is_repetitive(text: str) -> bool:
    words = text.casefold().split()
    ngrams = list(zip(*(words[offset:] for offset in range(REPETITION_NGRAM_SIZE)), strict=False))
    return len(set(ngrams)) < MIN_DISTINCT_NGRAM_RATIO * len(ngrams)
