"""The sections of params.yaml by key path, and their validation by the kind of task."""

from collections.abc import Mapping

from foldwise.config.schema import MemberConfig, ModelConfig, PipelineConfig
from foldwise.core.base_config import BaseConfig
from foldwise.planning.params_loader import ParamsSourceMap
from foldwise.tasks.kinds import TASK_CLASSES

SectionPath = tuple[str, ...]


def get_member_sections(params: PipelineConfig) -> dict[SectionPath, MemberConfig]:
    """Return the members that are neural networks."""
    return {("members", name): member for name, member in params.networks.items()}


def get_network_sections(params: PipelineConfig) -> dict[SectionPath, ModelConfig]:
    """Return the sections that configure the training of one neural network."""
    return {**get_member_sections(params), **({("distill",): params.distill} if params.distill else {})}


def validate_task_keys(task_kind: str, sections: Mapping[SectionPath, BaseConfig], source_map: ParamsSourceMap) -> None:
    """Raise for the first key in `sections` whose value the task does not support."""
    for key_path, section in sections.items():
        for key, message in TASK_CLASSES[task_kind].find_invalid_keys(dict(section)).items():
            raise source_map.build_error([*key_path, key], message)
