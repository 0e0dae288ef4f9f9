"""The directory layout of a project. `dvc.yaml` names the same paths."""

from pathlib import Path

from foldwise.core.custom_code import CUSTOM_CODE_FILE
from foldwise.core.environment import get_main_workspace, read_env_path


class ProjectPaths:
    """Every file and directory of the project in `root`. Only the pipeline and the project commands use it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.params = root / "params.yaml"
        self.custom_code = root / CUSTOM_CODE_FILE
        self.raw = root / "data/raw"
        self.plans = root / "data/plan"
        self.task = root / "data/prepared/task.json"
        self.train = root / "data/prepared/train.parquet"
        self.train_features = root / "data/prepared/train_features.parquet"
        self.test = root / "data/prepared/test.parquet"
        self.auxiliary = root / "data/prepared/auxiliary.parquet"
        # Training and test rows without labels and folds, so that a change to those reruns no pretraining.
        self.train_texts = root / "data/prepared/train_texts.parquet"
        self.test_texts = root / "data/prepared/test_texts.parquet"
        self.generated_corpus = root / "data/generated/texts.parquet"
        self.external_corpus = root / "data/corpus/external.parquet"
        self.mlm_corpus = root / "data/corpus/mlm.parquet"
        self.pseudo_labels = root / "data/pseudo_labels"
        self.oof = root / "data/oof"
        self.holdout = root / "data/holdout"
        self.label_issues = root / "data/label_issues.csv"
        self.predictions = root / "data/predictions.csv"
        self.predictions_parquet = root / "data/test/predictions.parquet"
        self.test_predictions_by_member = root / "data/test/members.npz"
        self.mlm = root / "models/mlm"
        self.auxiliary_checkpoints = root / "models/auxiliary"
        self.members = root / "models/members"
        self.checksums = root / "models/checksums"
        self.blend = root / "models/blend.json"
        self.stack = root / "models/stack.json"
        self.final = root / "models/final"
        self.refit_checkpoints = root / "models/all_rows"
        self.refit = root / "models/refit"
        self.averaged = root / "models/averaged"
        self.distilled = root / "models/distilled"
        self.scores = root / "metrics/scores.json"
        self.details = root / "metrics/details.json"
        self.plots = root / "metrics/plots"
        self.report = root / "metrics/report.html"
        self.scratch = root / ".scratch"
        self.store = read_env_path("FOLDWISE_STORE") or get_main_workspace(root) / ".scratch/store"
        self.completion_cache = self.scratch / "generate/replies.jsonl"

    def get_plan_path(self, stage: str, *arguments: str) -> Path:
        """Return the plan of the stage script `stage` when it runs with `arguments`."""
        return self.plans / f"{'/'.join([stage, *arguments])}.json"

    def get_duration_path(self, stage: str, *arguments: str) -> Path:
        """Return the file with a stage's last duration. As a stage output, it would rerun every later stage."""
        return self.scratch / "seconds" / f"{'/'.join([stage, *arguments])}.json"

    def get_scratch_directory(self, output: Path) -> Path:
        """Return the directory in which `output` is assembled."""
        return self.scratch / output.relative_to(self.root)

    def get_oof_path(self, member_key: str) -> Path:
        return self.oof / "members" / f"{member_key}.parquet"

    def get_cv_prediction_path(self, model_key: str, is_member: bool = False) -> Path:
        """Return the file with a model's out-of-fold predictions after thresholding."""
        return self.oof / ("decided" if is_member else "") / f"{model_key}.parquet"

    def get_holdout_prediction_path(self, model_key: str) -> Path:
        return self.holdout / f"{model_key}.parquet"

    def get_pseudo_label_path(self, round_name: str) -> Path:
        return self.pseudo_labels / f"{round_name}.parquet"
