"""Formatting of durations."""

from foldwise.core.progress import format_duration


def test_format_duration_selects_the_unit():
    assert list(map(format_duration, [0.4, 12.2, 210, 7560])) == ["<1 s", "12 s", "3.5 min", "2.1 h"]
