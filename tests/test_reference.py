"""The API reference and the reports' schema say what the code does today."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator, ValidationError

import sparring
from scripts import make_api_page, make_report_schema
from tests.test_public_surface import listed

SAMPLES = sorted(Path(__file__).parent.glob("report/format-1/*/report.json"))


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(make_report_schema.FILE.read_text("utf-8"))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("script", [make_api_page, make_report_schema], ids=["api", "schema"])
def test_the_published_file_is_current(script):
    if script.FILE.read_text("utf-8") != script.content():
        pytest.fail(f"{script.FILE.name} is out of date. Run `make reference`.")


def test_the_reference_has_every_public_name_and_argument():
    words = set(re.findall(r"\w+", make_api_page.FILE.read_text("utf-8")))
    names = {re.findall(r"\w+", line.split(":")[0])[-1] for line in listed() if line[8] == "."}
    assert len(names) > 100
    assert names <= words


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: file.parent.name)
def test_a_report_fits_the_schema_as_stored_and_as_written_today(file, validator):
    stored = json.loads(file.read_text("utf-8"))
    validator.validate(stored)
    validator.validate(json.loads(sparring.load_report(file).to_json()))
    for fault in ({"warnings": [{"code": 3}]}, {"format": 2}, {"kind": "other"}, {"extra": 1}):
        with pytest.raises(ValidationError):
            validator.validate(stored | fault)
