"""The JSON Schema of `params.yaml`, for editors and for the generated settings reference."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from foldwise.config.fields import as_list
from foldwise.config.members import get_public_kind_classes
from foldwise.config.schema import DistillConfig, MemberConfig, PipelineConfig
from foldwise.config.training import AuxiliaryConfig, StudentConfig, TrainingConfig
from foldwise.core.base_config import BaseConfig
from foldwise.core.custom_code import CustomCode

# Starts the last sentence of a description if the field's own default is not the value that applies.
DEFAULT_MARKER = " Default: "
# In these sections the training keys default to their top-level values.
_OVERRIDE_CLASSES = (MemberConfig, AuxiliaryConfig, StudentConfig, DistillConfig)


def build_json_schema() -> dict[str, Any]:
    """Return a schema that accepts every valid params.yaml. Rules between keys are left to the `plan` stage."""
    member_classes: list[type[BaseConfig]] = [MemberConfig, *get_public_kind_classes().values()]
    config_classes: list[type[BaseConfig]] = [PipelineConfig, *member_classes]
    references, schema = models_json_schema(
        [(config_class, "validation") for config_class in config_classes],
        schema_generator=_ParamsSchemaGenerator,
    )
    definitions = schema["$defs"]
    root = definitions.pop(PipelineConfig.__name__)
    definitions.pop(CustomCode.__name__, None)  # Only plans contain it. In params.yaml it is `custom.NAME`.
    member_references = [references[config_class, "validation"] for config_class in member_classes]
    root["properties"]["members"]["additionalProperties"] = {"anyOf": member_references}
    for config_class in member_classes[1:]:
        definitions[config_class.__name__].setdefault("required", []).append("kind")
    root["title"] = "foldwise params.yaml"
    return {"$schema": "http://json-schema.org/draft-07/schema#", **root, "$defs": definitions}


class _ParamsSchemaGenerator(GenerateJsonSchema):
    """Widens pydantic's types to the YAML values that the loader converts, and adds attribute docstrings."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # The loader reads every scalar as a string, so `classes: [0, 1]` is valid.
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"type": ["boolean", "string"], "pattern": "^(yes|no|on|off)$"}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        json_schema = super().tuple_schema(schema)
        json_schema["items"] = json_schema.pop("prefixItems")  # Draft 7 is the version that editors support.
        return json_schema

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        json_schema = super().function_before_schema(schema)
        if schema["function"]["function"] is as_list:
            return {"anyOf": [json_schema, json_schema["items"], {"type": "null"}]}
        return json_schema

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        json_schema = super().model_schema(schema)
        config_class = schema["cls"]
        docstrings: dict[str, str] = {}
        for base_class in reversed(config_class.__mro__):
            if issubclass(base_class, BaseConfig):
                docstrings |= _read_attribute_docstrings(base_class)
        for key, field_schema in json_schema["properties"].items():
            field_schema["description"] = docstrings.get(key, "")
            is_inherited = config_class in _OVERRIDE_CLASSES and key in TrainingConfig.model_fields
            if is_inherited or "$ref" in field_schema or DEFAULT_MARKER in field_schema["description"]:
                field_schema.pop("default", None)
        return json_schema


@cache
def _read_attribute_docstrings(config_class: type) -> dict[str, str]:
    """Parse the class's source. pydantic's `use_attribute_docstrings` would do this at every import."""
    class_node = ast.parse(textwrap.dedent(inspect.getsource(config_class))).body[0]
    assert isinstance(class_node, ast.ClassDef)
    docstrings = {}
    for statements in pairwise(class_node.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                docstrings[name] = " ".join(docstring.split())
    return docstrings
