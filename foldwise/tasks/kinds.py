"""The registry of task kinds, and a task's JSON form."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from foldwise.core.files import read_json, write_json
from foldwise.core.serialization import dump_dataclass, parse_dataclass
from foldwise.tasks.base import Task
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.multilabel import MultilabelTask
from foldwise.tasks.preference import PreferenceTask
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.token_classification import TokenClassificationTask

TASK_CLASSES: dict[str, type[Task]] = {
    task.kind: task
    for task in (RegressionTask, ClassificationTask, MultilabelTask, PreferenceTask, TokenClassificationTask)
}


def parse_task(fields: dict[str, Any]) -> Task:
    return parse_dataclass(TASK_CLASSES[fields["kind"]], fields)


def load_task(path: Path) -> Task:
    return parse_task(read_json(path))


def save_task(task: Task, path: Path) -> None:
    write_json(path, dump_dataclass(task))


# The type of a stored field that holds a task of any kind.
AnyTask = Annotated[Task, PlainValidator(parse_task), PlainSerializer(dump_dataclass)]
