"""The search for a plan within a time limit, and the table of candidate plans."""

import time
from datetime import timedelta

import pytest

from foldwise.core.errors import UserError
from foldwise.project.defaults import DatasetSize
from foldwise.project.presets import PRESETS, list_candidates
from foldwise.project.time_limit import SAFETY_FACTOR, parse_time_limit, select_within_limit

# Each candidate is its own estimate in seconds.
CANDIDATES = [100, 200, 400, 800, 1600, 3200, 6400, 12800]


@pytest.mark.parametrize(
    ("value", "expected"), [("90s", 90), ("30m", 1800), ("1h30m", 5400), ("1.5h", 5400), (45, 45), (timedelta(0, 7), 7)]
)
def test_parse_time_limit_returns_seconds(value, expected):
    assert parse_time_limit(value) == expected


@pytest.mark.parametrize(
    "value", ["30", "3600000000", "", "soon", "-5m", "nan", 0, float("inf"), float("nan"), [], "1M"]
)
def test_parse_time_limit_rejects_other_values(value):
    with pytest.raises(UserError, match="must be a duration with a unit"):
        parse_time_limit(value)


@pytest.mark.parametrize(("limit", "expected"), [(120, 100), (400, 200), (401 * SAFETY_FACTOR, 400), (1e6, 12800)])
def test_select_within_limit_returns_the_last_candidate_that_fits_with_a_margin(limit, expected):
    assert select_within_limit(CANDIDATES, float, limit, None) == (expected, expected)


def test_select_within_limit_counts_the_time_of_the_search(monkeypatch):
    estimated = []
    monkeypatch.setattr(time, "perf_counter", lambda: 100.0 * len(estimated))

    def estimate_seconds(candidate):
        estimated.append(candidate)
        return candidate

    # 400 fits when it is estimated, and no longer after 800 has been.
    assert select_within_limit(CANDIDATES, estimate_seconds, 400 * SAFETY_FACTOR + 250, 0.0)[0] == 200
    assert max(estimated) == 1600


def test_select_within_limit_names_a_minimum_that_suffices():
    with pytest.raises(UserError, match=r"must be at least \w+ for this data") as error:
        select_within_limit(CANDIDATES, float, 60, None)
    minimum = parse_time_limit(str(error.value).split("at least ")[1].split()[0])
    assert select_within_limit(CANDIDATES, float, minimum, None)[0] == 100


@pytest.mark.parametrize("has_gpu", [False, True])
def test_list_candidates_has_the_presets_in_order(has_gpu):
    assert tuple(candidate.preset for candidate in list_candidates(has_gpu, None) if candidate.preset) == PRESETS
    assert [list_candidates(has_gpu, preset)[-1].preset for preset in PRESETS] == list(PRESETS)


@pytest.mark.parametrize(("text", "expected"), [("plain", "modernbert"), ("просто", "xlm-roberta")])
def test_best_preset_blends_two_families_on_a_gpu(text, expected):
    config = list_candidates(True, "best")[-1].choose_backbones(DatasetSize(sample_texts=[text]))
    assert config.backbones.keys() >= {"deberta", expected}
