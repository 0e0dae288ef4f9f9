"""The filter removes boilerplate and quality labels from completions, and keeps their content."""

import pytest

from foldwise.generation.cache import Completion
from foldwise.generation.filtering import CompletionFilter


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Quality: poor\nBees dance.", "Bees dance."),
        ("**Poor answer:** Bees dance.", "Bees dance."),
        ('Sure! Here is a poor answer:\n\n"Bees dance."', "Bees dance."),
        ("Bees dance. (Grade: poor)", "Bees dance."),
        ("<think>It must be poor.</think>\nAnswer: Bees dance.", "Bees dance."),
        ("The poor farmer kept bees.", "The poor farmer kept bees."),
        ("I can't remember why bees dance.", "I can't remember why bees dance."),
        ("Bees dance, in this poor-quality text.", None),
        ("<think>Let me see", None),
        ("As an AI, I keep no bees.", None),
        ("bees dance and " * 9, None),
    ],
)
def test_completion_filter_strips_quality_labels_and_boilerplate(text, expected):
    assert CompletionFilter().filter_completion(Completion(text), [], "poor") == expected
