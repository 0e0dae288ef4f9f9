"""An exported model of one transformer network, which is what the transformers and ONNX formats can represent."""

import re
from dataclasses import asdict, dataclass
from functools import cached_property
from inspect import getsource
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from foldwise.backbones.adapters import find_base_model
from foldwise.backbones.families import BackboneFamily, get_family
from foldwise.core.errors import UserError
from foldwise.exporting.standalone.pair_processing import PairSettings
from foldwise.exporting.standalone.text_processing import ProcessingSettings
from foldwise.inference.exported_model import ExportedModel
from foldwise.inference.predictor import Predictor
from foldwise.members.kinds.network import NeuralMember
from foldwise.neural.checkpoints import RECURRENT_CONFIG_FILE, get_checkpoint_directories
from foldwise.neural.hardware import use_device
from foldwise.neural.modeling.pair_model import PairModel, get_model_class
from foldwise.neural.modeling.pretrained import load_config
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.tokenization.example_builder import MIN_CONTEXT_FRACTION
from foldwise.neural.tokenization.markers import PARAGRAPH

KAGGLE_HINT = "--format kaggle and foldwise.Predictor accept every model."
SINGLE_MODEL_HINT = (
    "Set `refit`, `average` or `distill` in params.yaml, run `dvc repro`, and export models/refit/NAME, "
    f"models/averaged/NAME or models/distilled. {KAGGLE_HINT}"
)


@dataclass(frozen=True)
class SingleModel:
    directory: Path
    model: ExportedModel
    member: NeuralMember
    """Predicts with the fp32 PyTorch weights, and not with a quantized graph or in half precision."""
    checkpoint_directory: Path
    family: BackboneFamily

    @classmethod
    def load(cls, directory: Path, trust_code: bool) -> Self:
        """Verify the model's checksums, and raise `UserError` unless it is one transformer that reads whole texts."""
        predictor = Predictor.load(directory, trust_code)
        predictor.model.evaluator.task.require_row_output(f"{directory}: this format scores whole texts", KAGGLE_HINT)
        combiner = predictor.model.combiner
        member = predictor.members[combiner.members[0]]
        manifest = member.manifest
        config = manifest.training
        if len(combiner.members) > 1 or len(manifest.trained_folds) > 1:
            raise UserError(
                f"{directory} is an ensemble (members: {len(combiner.members)}, folds: {len(manifest.trained_folds)}), "
                f"and this format holds one network. {SINGLE_MODEL_HINT}"
            )
        is_unweighted = list(combiner.weights.values()) == [1.0] and not combiner.target_weights
        if manifest.kind != "network" or not config or combiner.trees or combiner.multipliers or not is_unweighted:
            raise UserError(f"{directory} is not one fine-tuned network without a level-2 model. {SINGLE_MODEL_HINT}")
        if config.seeds > 1:
            raise UserError(
                f"{directory} is an ensemble of {config.seeds} seeds, and this format holds one network. "
                f"Set seeds: 1 for the member. {SINGLE_MODEL_HINT}"
            )
        if predictor.model.inputs.spans:
            raise UserError(f"{directory} scores spans of documents, and this format scores whole texts. {KAGGLE_HINT}")
        (checkpoint_directory,) = get_checkpoint_directories(member.directory, manifest.trained_folds[0])
        if (checkpoint_directory / RECURRENT_CONFIG_FILE).exists():
            raise UserError(
                f"{directory} is a recurrent network, and this format holds a transformer. Set `distill` in "
                f"params.yaml, run `dvc repro`, and export models/distilled. {KAGGLE_HINT}"
            )
        base_directory = find_base_model(checkpoint_directory)[1] if config.lora else checkpoint_directory
        family = get_family(load_config(base_directory).to_dict())
        if family.is_causal or config.template or config.quantization or (config.lora and config.paragraph_token):
            raise UserError(
                f"{directory} is a decoder, or an adapter with quantization or paragraph_token, which this format "
                f"cannot hold. Set `distill` in params.yaml, run `dvc repro`, and export models/distilled. "
                f"{KAGGLE_HINT}"
            )
        fp32_manifest = manifest.model_copy(update={"training": config.model_copy(update={"precision": "fp32"})})
        fp32_member = NeuralMember(member.directory, member.task, fp32_manifest)
        return cls(directory, predictor.model, fp32_member, checkpoint_directory, family)

    @cached_property
    def network(self) -> SpanModel:
        model_class = get_model_class(self.member.task, self.member.training_config)
        with use_device("cpu"):
            network = model_class.load(self.checkpoint_directory, self.member.task, self.member.training_config)
        if network.encoder.adapter:
            network.encoder.adapter.merge_into_backbone()
        return network.eval()

    @cached_property
    def settings(self) -> ProcessingSettings:
        task = self.member.task
        config = self.member.training_config
        builder = self.member.example_builder
        inputs = self.model.inputs
        thresholds = task.fill_thresholds(self.model.combiner.thresholds)
        assert config.max_length
        assert inputs.text
        class_levels = []
        if task.classes and thresholds.cut_points:
            class_levels = task.to_ordinal_values(np.eye(len(task.classes)))[:, 0].tolist()
        # The network does not read a context column whose budget is 0.
        budgets = config.context_tokens or [1] * len(inputs.context)
        return ProcessingSettings(
            labels=task.classes or task.targets,
            is_classification=task.activation == "softmax",
            max_length=config.max_length,
            long_texts=config.long_texts,
            window_overlap=config.window_overlap,
            prefix_ids=builder.template.prefix,
            middle_ids=builder.template.middle,
            suffix_ids=builder.template.suffix,
            paragraph_id=builder.markers.get_token_id(PARAGRAPH) if config.paragraph_token else None,
            text_column=inputs.text_columns[0],
            context_columns=[name for name, budget in zip(inputs.context, budgets, strict=True) if budget],
            context_tokens=list(filter(None, config.context_tokens)),
            min_context_fraction=MIN_CONTEXT_FRACTION,
            divisors=thresholds.divisors if len(set(thresholds.divisors)) > 1 else [],
            class_levels=class_levels,
            levels=thresholds.levels,
            cut_points=thresholds.cut_points,
            label_thresholds=thresholds.label_thresholds,
        )

    @cached_property
    def pair_settings(self) -> PairSettings | None:
        if not self.model.inputs.has_pairs:
            return None
        builder = self.member.example_builder
        return PairSettings(
            second_column=self.model.inputs.text_columns[1],
            is_bi_encoder=builder.is_bi_encoder,
            symmetric=builder.symmetric,
            pools_each_text=isinstance(self.network, PairModel),
            pools_context=builder.pools_context,
            pools_last_token=builder.pools_last_token,
        )

    def dump_settings(self) -> dict[str, Any]:
        return asdict(self.settings) | ({"pair": asdict(self.pair_settings)} if self.pair_settings else {})


def copy_modules(output_directory: Path, *modules: ModuleType, is_package: bool = True) -> None:
    """Write the source of `modules` side by side. They import each other relatively if `is_package`, or by name."""
    replacement = r"from .\1 import" if is_package else r"from \1 import"
    for module in modules:
        source = re.sub(r"^from foldwise[.\w]*\.(\w+) import", replacement, getsource(module), flags=re.MULTILINE)
        (output_directory / f"{module.__name__.rpartition('.')[2]}.py").write_text(source, encoding="utf-8")
