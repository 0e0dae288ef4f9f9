"""Validation of the settings for text pairs."""

import pytest

from foldwise.core.errors import UserError
from tests.support.planning import build_project_plans, create_planning_project

PAIR = {"data.text": ["a", "b"]}
PREFERENCE = PAIR | {"data.task": "preference"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.text": ["a", "A"]}, "data.text: must be one column or two different ones"),
        ({"data.symmetric": True}, "`symmetric` needs a text pair"),
        ({"members.a.pair_encoding": "bi"}, "pair_encoding: data.text is not a pair"),
        (PAIR | {"data.spans": {"document": "essay"}}, "must be one column if data.spans is set"),
        (PAIR | {"long_texts": "windows"}, ": long_texts: must be ends or start"),
        (PAIR | {"data.external": [{"path": "external.csv", "text": "a"}]}, "as many columns as data.text"),
        (PAIR | {"generate": {"model": "tiny"}}, "generated text has no pairs"),
        (PREFERENCE | {"data.symmetric": True}, "symmetric: preference always uses both orders"),
        (PREFERENCE | {"metric": "f1"}, "f1 does not score preference"),
    ],
)
def test_plan_rejects_unsupported_pair_settings(tmp_path_factory, changes, message):
    project = create_planning_project(tmp_path_factory)
    project.set_params(changes)
    with pytest.raises(UserError, match=message):
        build_project_plans(project)
