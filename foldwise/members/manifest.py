"""`member.json`, which describes the trained member in its directory."""

from pathlib import Path

from foldwise.config.members import MemberRole
from foldwise.config.training import TrainingConfig
from foldwise.core.base_config import BaseConfig
from foldwise.core.custom_code import CustomCode
from foldwise.core.files import write_json

MEMBER_MANIFEST_FILE = "member.json"
LOOKUP_KIND = "predictions"


class MemberOrigin(BaseConfig):
    source: str
    """The member's key and revision, or the path of its out-of-fold predictions."""
    folds_verified: bool
    """Whether its folds are known to be the project's."""


class MemberManifest(BaseConfig):
    kind: str
    """The module in `foldwise.members.kinds` that loads the member."""
    folds: int
    """The number of folds that the training rows were split into."""
    only_folds: list[int] | None = None
    """The indices of the folds that have a model, unless all have one."""
    role: MemberRole | None = None
    """Absent from format 1."""
    training: TrainingConfig | None = None
    """How the member's encoder was trained and reads text, if it has one."""
    frozen: bool | None = None
    """For a probe, whether all folds share one frozen encoder."""
    graph: str | None = None
    """The file name of an ONNX or OpenVINO graph that computes the same predictions."""
    int8_drift: float | None = None
    origin: MemberOrigin | None = None
    """Set if the member is imported."""

    @property
    def is_lookup(self) -> bool:
        """Whether the member has only imported predictions of the test rows, and no model."""
        return self.kind == LOOKUP_KIND

    @property
    def trained_folds(self) -> list[int]:
        return self.only_folds or list(range(self.folds))

    @property
    def has_custom_code(self) -> bool:
        """Whether prediction executes source code that the manifest stores."""
        parts = (self.training.pooling, self.training.loss) if self.training else ()
        return any(isinstance(part, CustomCode) for part in parts)

    def save(self, path: Path) -> None:
        """A custom loss is omitted, because prediction does not need its source."""
        fields = self.model_dump(mode="json", exclude={"training": {"loss"}})
        write_json(path, {name: value for name, value in fields.items() if value is not None})
