"""Building a project's data/raw/ and params.yaml in a staging directory, and validating them together."""

# Imported on first use, because only the choice of a plan needs torch.
__lazy_modules__ = ["foldwise.neural.hardware", "foldwise.project.cost_estimate"]

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.backbones.families import get_default_lr
from foldwise.backbones.weight_files import MODULES_FILE
from foldwise.config.fields import as_list
from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.core.progress import format_duration
from foldwise.data.prepare import MIN_ROWS_PER_FOLD
from foldwise.data.tables import ReadOptions, Table, read_table
from foldwise.data.token_lists import read_texts
from foldwise.neural.hardware import get_device
from foldwise.planning.imports import plan_imports
from foldwise.planning.params_loader import parse_data_section, read_params
from foldwise.planning.plan_builder import build_plans, plan_corpus, plan_preparation
from foldwise.planning.sources import inspect_backbone, resolve_backbone
from foldwise.project import scaffold
from foldwise.project.column_inference import ColumnProfile
from foldwise.project.cost_estimate import CostEstimator
from foldwise.project.data_inference import infer_data_section
from foldwise.project.defaults import DatasetSize, InitialConfig
from foldwise.project.entity_inference import infer_entity_columns
from foldwise.project.init_messages import InitSummary, translate_messages
from foldwise.project.init_options import InitOptions
from foldwise.project.pair_inference import infer_pair_settings, name_pair_columns
from foldwise.project.params_editor import ParamsEditor
from foldwise.project.presets import Candidate, list_candidates
from foldwise.project.project_data import load_project_data
from foldwise.project.raw_files import RawFileCopier
from foldwise.project.task_inference import infer_metric
from foldwise.project.time_limit import parse_time_limit, select_within_limit
from foldwise.project.timing import Overhead
from foldwise.project.training_settings import TrainingSettings


class ProjectBuilder:
    def __init__(self, paths: ProjectPaths, options: InitOptions, start_time: float | None = None) -> None:
        """With `start_time`, a value of `time.perf_counter`, a time limit counts from then, for a run without DVC."""
        self.paths = paths
        self.options = options
        self.start_time = start_time
        self.params = ParamsEditor(scaffold.read_params_template(options.recipe))
        self.summary = InitSummary()
        self.copier = RawFileCopier(paths.raw, self.summary)

    def build_project(self) -> None:
        """Write data/raw/ and params.yaml. Raise `UserError` if `prepare`, `imports` or `corpus` would."""
        startup_seconds = time.process_time() if self.start_time is None else 0  # The command's imports so far.
        options = self.options
        options.validate(self.paths.custom_code.is_file())
        self.paths.raw.mkdir(parents=True)
        with translate_messages(self.paths.root, self.copier.original_paths):
            dataset_size = self._add_data(options.files.train) if options.files.train else DatasetSize()
            overhead = Overhead.measure(startup_seconds, self.start_time is None) if options.time_limit else None
            settings = TrainingSettings(
                self.paths,
                self.params.dump_yaml(),
                dataset_size,
                self._resolve_user_backbones() if options.backbones else None,
                self.copier.copy_setting_paths(options.params),
                bool(options.recipe),
            )
            candidates: Sequence[Candidate | None] = [None]
            if options.preset or options.time_limit:
                candidates = list_candidates(get_device().type == "cuda", options.preset)
            candidate = candidates[-1]
            settings.write_params(candidate)
            if options.files.train:
                params, source_map = read_params(self.paths)
                prepare_plan = plan_preparation(params, source_map)
                import_plans = plan_imports(params, source_map, prepare_plan)
                data = load_project_data(prepare_plan, plan_corpus(params), self.paths.raw, import_plans)
                if overhead:
                    candidate = self._select_candidate(
                        candidates, settings, CostEstimator(data, self.paths.raw, overhead)
                    )
            self.params, choices = settings.write_params(candidate)
            self.summary.choices = self.summary.choices | choices

    def _select_candidate(
        self, candidates: Sequence[Candidate | None], settings: TrainingSettings, estimator: CostEstimator
    ) -> Candidate | None:
        def estimate_seconds(candidate: Candidate | None) -> float:
            settings.write_params(candidate)
            return estimator.estimate_seconds(build_plans(self.paths))

        assert self.options.time_limit
        time_limit = parse_time_limit(self.options.time_limit)
        candidate, seconds = select_within_limit(candidates, estimate_seconds, time_limit, self.start_time)
        device = get_device().type.upper()
        self.summary.choices["time"] = (
            f"about {format_duration(seconds)} on this {device}, within {format_duration(time_limit)}"
        )
        return candidate

    def _add_data(self, train_path: Path) -> DatasetSize:
        files = self.options.files
        recipe = self.params.values if self.options.recipe else {}
        recipe_data = {key: value for key, value in recipe.get("data", {}).items() if value and key not in vars(files)}
        data = recipe_data | self.copier.copy_setting_paths(self.options.data, "data")
        if "target" in data:
            data["target"] = as_list(data["target"])
        if len(as_list(data.get("text"))) == 1:
            data["text"] = as_list(data["text"])[0]
        read_options = ReadOptions(data.get("encoding"), as_list(data.get("columns")))
        train = read_table(train_path, [*data.get("target", []), *as_list(data.get("text"))], read_options)
        if "text" not in data and (column_names := name_pair_columns(train)):
            data["columns"] = column_names
            read_options = replace(read_options, columns=column_names)
            train = read_table(train_path, [], read_options)
            self.summary.choices["columns"] = f"{','.join(column_names)} (the file has no header row)"
        if not len(train):
            raise UserError(f"{train_path} has no rows below its header. Check --train.")

        metric = self.options.metric or recipe.get("metric")
        entity_settings = infer_entity_columns(train, data)
        data = data | entity_settings if entity_settings else infer_pair_settings(train, data, metric, self.summary)
        data = infer_data_section(train, files.test, read_options, data, metric, self.summary)
        text_columns = [ColumnProfile.from_table(train, name) for name in as_list(data["text"])]
        if entity_settings:  # Lists of tokens are measured as the texts that they are joined into.
            text_columns = [ColumnProfile.from_cells("", [text for text, _ in read_texts(train, text_columns[0].name)])]
        corpus_character_count = self._copy_data_files(train_path, data)
        data_config = parse_data_section(data, self.paths)
        vector_files = [name for member in self.params.values["members"].values() for name in member.get("vectors", [])]
        self.copier.copy_recipe_files(files, data_config, vector_files)
        if metric:
            self.summary.choices["metric"] = metric
        else:
            metric, reason, required_values = infer_metric(train, data_config)
            self.summary.choices["metric"] = f"{metric} ({reason})"
            data |= required_values
        if len(data["target"]) == 1:
            data["target"] = data["target"][0]
        self.params.update({"metric": metric, "data": data})
        character_count = sum(len(cell) for column in text_columns for cell in column.cells)
        max_fold_count = _get_max_fold_count(train, data.get("group"))
        return DatasetSize(len(train), character_count + corpus_character_count, text_columns[0].sample, max_fold_count)

    def _copy_data_files(self, train_path: Path, data: dict[str, Any]) -> int:
        """Copy the files, set their new names in `data`, and return the character count of the corpora."""
        files = self.options.files
        texts = as_list(data["text"])
        corpora = [self.copier.copy_corpus(path, number, texts) for number, path in enumerate(files.external, 1)]
        data["train"] = self.copier.copy_table(train_path, "train")
        data["test"] = files.test and self.copier.copy_table(files.test, "test")
        data["external"] = [name for name, _ in corpora]
        if lookup := data.get("lookup"):  # A recipe also names the test table's lookup table, which may be absent.
            names = as_list(lookup["tables"])
            existing_names = [name for name in names if (train_path.parent / name).exists()]
            data["lookup"] = lookup | {"tables": existing_names or names}
        return sum(character_count for _, character_count in corpora)

    def _resolve_user_backbones(self) -> InitialConfig:
        backbones: dict[str, str] = {}
        sentence_encoders = {}
        learning_rates = []
        for number, backbone in enumerate(self.options.backbones, 1):
            directory = Path(backbone).resolve()
            name = re.sub(r"[^a-z0-9]+", "-", directory.name.lower()).strip("-")
            if not name[:1].isalpha() or name in (*backbones, "true", "false", "null"):
                name = f"member{number}"
            if directory.is_dir():
                backbone = f"backbones/{name}"
                self.copier.copy_backbone(directory, backbone)
            elif backbone.startswith((".", "/", "~")):
                raise UserError(f"--backbone must be a saved model's directory or a Hub model, got {backbone!r}.")
            backbones[name] = backbone
            reference = resolve_backbone(backbone, None, self.paths)
            _, model_config = inspect_backbone(reference, self.paths)
            if (reference.get_directory(self.paths.raw) / MODULES_FILE).is_file():  # sentence-transformers writes it.
                sentence_encoders[name] = backbone
            learning_rates.append(get_default_lr(model_config))
        return InitialConfig("as you asked", backbones, {"lr": min(learning_rates)}, sentence_encoders)


def _get_max_fold_count(train: Table, group_column: str | None) -> int:
    fold_count = len(train) // MIN_ROWS_PER_FOLD
    if group_column:
        fold_count = min(fold_count, ColumnProfile.from_table(train, group_column).distinct_count)
    return max(2, fold_count)
