"""The JSON Schema of specs, made from the components' fields."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from graphrl import tree
from graphrl.algorithms import Algorithm
from graphrl.components import Continuous, Loss, Schedule
from graphrl.docstrings import field_descriptions
from graphrl.spec import Spec, registered


def json_schema() -> dict[str, Any]:
    """A schema for agents' specs, with all registered components in their plain spellings."""
    pending: list[type[Spec]] = [Algorithm]
    definitions: dict[str, Any] = {}

    class Generator(GenerateJsonSchema):
        def function_plain_schema(self, schema: Any) -> Any:
            pending.append(kind := schema["metadata"]["kind"])
            return {
                "x-ref": f"#/$defs/any_{kind.__name__}"
            }  # pydantic would try to resolve "$ref".

        def model_schema(self, schema: Any) -> Any:
            described = super().model_schema(schema)
            for name, description in field_descriptions(schema["cls"]).items():
                if name in described["properties"]:
                    described["properties"][name]["description"] = description
            return described

        def encode_default(self, value: Any) -> Any:
            plain = tree.map_leaves(lambda x: x.to_spec() if isinstance(x, Spec) else x, value)
            return super().encode_default(plain)

    def describe(kind: type[Spec], type_is_optional: bool) -> dict[str, Any]:
        schema = kind.model_json_schema(schema_generator=Generator)
        if kind.type_name is not None:
            schema["properties"] = {
                "type": {"const": kind.type_name},
                "shared": {"type": "string"},
            } | schema["properties"]
            schema["required"] = ["type"] * (not type_is_optional) + schema.get("required", [])
        if issubclass(kind, Algorithm):
            schema["properties"]["$schema"] = {"type": "string"}
            for name in kind.hidden_layer_fields():
                field = schema["properties"][name]
                listed = field.get("anyOf", [field])[0]
                listed["items"] = {"anyOf": [listed["items"], {"type": "integer", "minimum": 1}]}
        return schema

    while pending:
        base = pending.pop()
        if (name := f"any_{base.__name__}") not in definitions:
            members = [kind for kind in registered() if base.accepts(kind)] or [base]
            choices = [describe(k, k is base or k.type_name == base.default_type) for k in members]
            if base is Schedule:
                choices.append({"type": "number"})
            if issubclass(base, (Loss, Continuous)):
                choices.append({"enum": [kind.type_name for kind in members]})
            definitions[name] = {"anyOf": choices}
    root = {
        "$schema": Generator.schema_dialect,
        "title": "graphrl spec",
        "$ref": "#/$defs/any_Algorithm",
    }
    return root | {"$defs": _with_references(definitions)}


def _with_references(value: Any) -> Any:
    if isinstance(value, dict):
        return {"$ref" if key == "x-ref" else key: _with_references(x) for key, x in value.items()}
    return list(map(_with_references, value)) if isinstance(value, list) else value
