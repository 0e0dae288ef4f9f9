"""Validation of the settings for text pairs."""

from foldwise.config.data import DataConfig
from foldwise.config.fields import as_list
from foldwise.config.schema import ModelConfig, PipelineConfig
from foldwise.config.training import TrainingConfig
from foldwise.planning.params_loader import ParamsSourceMap
from foldwise.planning.sections import get_network_sections


def validate_pair_data(data: DataConfig, source_map: ParamsSourceMap) -> None:
    if data.symmetric and not data.has_pairs:
        message = f"`symmetric` needs a text pair, got {data.text!r}. Name both of its columns."
        raise source_map.build_error(["data", "text"], message)
    if data.has_pairs and data.spans:
        message = f"must be one column if data.spans is set, got {data.text}. List the other in data.context."
        raise source_map.build_error(["data", "text"], message)
    for corpus in data.external:
        if corpus.text and len(as_list(corpus.text)) != 1 + data.has_pairs:
            message = f"{corpus.path}: `text` must name as many columns as data.text, got {corpus.text!r}."
            raise source_map.build_error(["data", "external"], message)


def validate_pair_networks(params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    if not params.data.has_pairs:
        return
    sections = get_network_sections(params)
    sections |= {("probes", name): ModelConfig() for name, probe in params.probes.items() if probe.backbone}
    for key_path, section in sections.items():
        if TrainingConfig.merge_configs(params, section).long_texts == "windows":
            parent_path = key_path if "long_texts" in section.model_fields_set else ()
            message = "must be ends or start for text pairs, got windows. To read more of each text, raise max_length."
            raise source_map.build_error([*parent_path, "long_texts"], message)
