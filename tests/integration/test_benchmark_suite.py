"""The quality suite's sampling, intervals and resumption."""

import os
from unittest.mock import patch

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from benchmarks.suite.__main__ import main
from benchmarks.suite.datasets import TASKS, SuiteTask
from benchmarks.suite.statistics import estimate_error_reduction
from foldwise.core.files import read_json
from tests.support.tiny_models import make_reviews, save_backbone

TINY_TASK = SuiteTask(lambda _: make_reviews(200)[["text", "liked"]].rename(columns={"liked": "label"}), 40, "log_loss")


def test_error_reduction_of_one_task_is_the_paired_t_interval():
    ratios = [0.9, 0.95, 0.8]
    expected = ttest_1samp(np.log(ratios), 0).confidence_interval()
    interval = estimate_error_reduction([ratios])
    assert (interval.low, interval.high) == pytest.approx((1 - np.exp(expected.high), 1 - np.exp(expected.low)))


def test_error_reduction_interval_covers_the_mean_of_unequal_tasks():
    rng = np.random.default_rng(0)
    means = np.array([-0.2, 0, 0.05, -0.1, 0, -0.05])
    deviations = np.array([0.01, 0.05, 0.02, 0.03, 0.01, 0.04])
    intervals = [estimate_error_reduction(np.exp(rng.normal(means, deviations, (3, 6)).T)) for _ in range(500)]
    coverage = np.mean([interval.low < 1 - np.exp(means.mean()) < interval.high for interval in intervals])
    assert 0.92 < coverage < 0.98


def test_draw_sample_keeps_the_holdout_out_of_every_seed(tmp_path):
    samples = [TINY_TASK.draw_sample(tmp_path, seed) for seed in range(3)]
    for sample in samples:
        assert sample.holdout.equals(samples[0].holdout)
        assert sample.train.index.append([sample.external.index, sample.holdout.index]).is_unique
        assert "label" not in sample.external
    assert set(samples[0].train.index) != set(samples[1].train.index)


def test_suite_compares_variants_and_repeats_no_run(tmp_path, capsys):
    save_backbone(tmp_path / "tiny")
    arguments = {
        "variant": ["slow: {lr: 1e-5}", "fast: {lr: 1e-2}"],
        "common": f"backbone: {tmp_path / 'tiny'}, folds: 2, epochs: 1, mlm: {{epochs: 0}}, external: null",
        "task": ["tiny"],
        "seeds": 1,
        "output_directory": tmp_path / "suite",
    }
    with patch.dict(TASKS, tiny=TINY_TASK), patch.dict(os.environ):
        main(tmp_path, **arguments)
        first_output = capsys.readouterr().out
        with patch("foldwise.fit", side_effect=AssertionError):
            main(tmp_path, **arguments)
    slow, fast = (read_json(tmp_path / f"suite/tiny/seed0/{name}.json")["errors"] for name in ("slow", "fast"))
    assert f"| fast | {1 - fast['cv.final'] / slow['cv.final']:+.1%} |" in first_output
    assert first_output.endswith(capsys.readouterr().out)
