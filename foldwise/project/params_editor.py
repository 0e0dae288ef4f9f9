"""Round-trip editing of params.yaml, which preserves comments. DVC reads the file with ruamel.yaml too."""

import re
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

# Their keys are names that the user chooses.
NAMED_SECTIONS = ("members", "probes", "rounds", "class_weights")
NULL_TAG = "tag:yaml.org,2002:null"
PLAIN_SCALAR_PATTERN = re.compile(r"[A-Za-z_][\w./-]*", re.ASCII)
# `dvc exp run -S` passes the file through OmegaConf, which expands `${...}` and treats `???` as missing. It
# removes escapes in the first run, so a zero-width space is inserted instead, which the schema removes.
OMEGACONF_SYNTAX_PATTERN = re.compile(r"(?<=\$)(?=\{)|(?=\?\?\?\Z)")


class ParamsEditor:
    def __init__(self, text: str) -> None:
        self.yaml = YAML()
        self.yaml.width = 1000
        self.yaml.representer.add_representer(
            type(None), lambda representer, _: representer.represent_scalar(NULL_TAG, "null")
        )
        self.values = self.yaml.load(text)

    def update(self, changes: dict[str, Any]) -> None:
        """Set top-level keys. Sections are merged key by key, except `NAMED_SECTIONS`, which are replaced."""
        for key, value in changes.items():
            if key in NAMED_SECTIONS and isinstance(self.values.get(key), dict):
                self.values[key].clear()
            if key == "members":
                self.values[key].fa.set_block_style()
            if isinstance(value, dict) and isinstance(self.values.get(key, {}), dict):
                section = self.values.setdefault(key, CommentedMap())
                for name, entry in value.items():
                    if key == "data" and name not in section:
                        section.insert(1, name, None)  # At the end it would follow the next section's comment.
                    section[name] = _build_yaml_node(entry)
            else:
                self.values[key] = _build_yaml_node(value)

    def remove(self, key: str) -> None:
        self.values.pop(key, None)

    def dump_yaml(self) -> str:
        output = StringIO()
        self.yaml.dump(self.values, output)
        return output.getvalue()


def _build_yaml_node(value: Any) -> Any:
    """Return `value` with collections in flow style, and with quotes around strings that YAML could misread."""
    node: CommentedSeq | CommentedMap
    match value:
        case str() if not PLAIN_SCALAR_PATTERN.fullmatch(value):
            return DoubleQuotedScalarString(OMEGACONF_SYNTAX_PATTERN.sub("\u200b", value))
        case list():
            node = CommentedSeq(map(_build_yaml_node, value))
        case dict():
            node = CommentedMap({key: _build_yaml_node(entry) for key, entry in value.items()})
        case _:
            return value
    node.fa.set_flow_style()
    return node
