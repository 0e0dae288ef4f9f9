"""The default backbones and training settings of a new project."""

import pytest

from foldwise.project import defaults


@pytest.mark.parametrize(
    ("has_gpu", "character_count", "text", "backbones"),
    [
        (True, 10**5, "plain", ["microsoft/deberta-v3-base"]),
        (True, 10**5, "просто", ["microsoft/mdeberta-v3-base"]),
        (False, 10**5, "déjà vu", ["intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"]),
        (False, 10**8, "plain", ["sentence-transformers/all-MiniLM-L6-v2"]),
        (False, 10**5, "好看 ok 电影", ["sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]),
    ],
)
def test_initial_config_backbones_follow_hardware_size_and_script(has_gpu, character_count, text, backbones):
    config = defaults.choose_initial_config(has_gpu, defaults.DatasetSize(5000, character_count, [text]))
    assert (list(config.backbones.values()), config.overrides["lr"]) == (backbones, 2e-5 if has_gpu else 1e-4)


@pytest.mark.parametrize(
    ("row_count", "character_count", "epochs"), [(0, 0, None), (300, 10**4, 5), (300, 10**6, None), (5000, 10**5, None)]
)
def test_initial_config_raises_epochs_for_tiny_dataset(row_count, character_count, epochs):
    assert (
        defaults.choose_initial_config(False, defaults.DatasetSize(row_count, character_count)).overrides.get("epochs")
        == epochs
    )
