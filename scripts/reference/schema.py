"""The JSON Schema of `report.json`, from the records."""

import json
from typing import get_args

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from scripts.reference.markdown import comments
from sparring.options.declaring import Options, option_in
from sparring.report.record import FORMAT
from sparring.reports import AnyReport

KINDS = {kind: each.record_type for each in get_args(AnyReport) for kind in each.kinds()}


class Described(GenerateJsonSchema):
    """Describes a field by its option's help, or by the comment at the end of its line."""

    def model_schema(self, schema):
        made = super().model_schema(schema)
        model = schema["cls"]
        for name, field in model.offered().items() if issubclass(model, Options) else ():
            made["properties"][name]["description"] = option_in(field).help
        for name, comment in comments(model).items():
            made["properties"][name]["description"] = comment
        return made

    def field_title_should_be_set(self, schema):
        return False


def content():
    records = [(each, "validation") for each in dict.fromkeys(KINDS.values())]
    references, shared = models_json_schema(records, schema_generator=Described)
    schema = {
        "$schema": Described.schema_dialect,
        "title": f"Sparring's report.json, format {FORMAT}",
        "type": "object",
        "required": ["format", "kind"],
        "properties": {"format": {"const": FORMAT}, "kind": {"enum": list(KINDS)}},
        # Not a oneOf, with which a validator could not say what is wrong.
        "allOf": [
            {
                "if": {"properties": {"kind": {"const": name}}},
                "then": references[record, "validation"],
            }
            for name, record in KINDS.items()
        ],
    }
    return json.dumps(schema | shared, indent=2) + "\n"
