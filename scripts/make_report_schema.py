"""Write `docs/report.schema.json` from the records. `make reference` runs this."""

import inspect
import json
import re
from pathlib import Path
from typing import get_args

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from sparring.report.record import FORMAT, Record
from sparring.reports import AnyReport

FILE = Path(__file__).parents[1] / "docs" / "report.schema.json"
KINDS = {kind: each.record_type for each in get_args(AnyReport) for kind in each.kinds()}


class Described(GenerateJsonSchema):
    """Takes the comment at the end of a field's line for its description."""

    def model_schema(self, schema):
        made = super().model_schema(schema)
        for record in schema["cls"].__mro__[: schema["cls"].__mro__.index(Record)]:
            for name, comment in re.findall(
                r"(?m)^ {4}(\w+): .*  # (.+)", inspect.getsource(record)
            ):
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


if __name__ == "__main__":
    FILE.write_text(content(), "utf-8")
