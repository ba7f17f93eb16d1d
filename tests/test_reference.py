"""The reference and the reports' schema say what the code does today."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator, ValidationError

import sparring
from scripts import reference
from scripts.reference import warnings
from tests.test_public_surface import listed

SAMPLES = sorted(Path(__file__).parent.glob("report/format-1/*/report.json"))


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(reference.SCHEMA.read_text("utf-8"))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def page(name):
    return (reference.DOCS / "reference" / f"{name}.md").read_text("utf-8")


@pytest.mark.parametrize("file", reference.FILES, ids=lambda file: file.name)
def test_the_published_file_is_current(file):
    if file.read_text("utf-8") != reference.content(file):
        pytest.fail(f"{file.name} is out of date. Run `make reference`.")


def test_the_reference_has_every_public_name_argument_and_flag():
    names = {re.findall(r"\w+", line.split(":")[0])[-1] for line in listed() if line[8] == "."}
    flags = {flag for line in listed() for flag in re.findall(r" (--[\w-]+)", line)}
    assert min(len(names), len(flags)) > 100
    assert names <= set(re.findall(r"\w+", page("api")))
    assert flags <= set(re.findall(r"(?m)^\| `(--[\w-]+)` \| \S", page("commands")))


def test_a_warning_is_read_with_its_own_message():
    source = """
message = "Never used, as it is replaced."
message = f"{count} of the images {'is' if one else 'are'} dark."
notes = [("dark-images", message), ("image-column", name)]
Finding(code="collapse", message=message)
TABLE = {"time-limit": "The time ended on {images} too soon.", "hf-hub": "hf"}
"""
    dark = "… of the images … dark."
    expected = {
        "dark-images": dark,
        "collapse": dark,
        "time-limit": "The time ended on … too soon.",
    }
    assert dict(warnings.raised_in(source)) == expected


def test_the_warnings_that_are_listed_by_hand_still_exist():
    source = "".join(file.read_text("utf-8") for file in warnings.SOURCE.rglob("*.py"))
    codes = [code for own in warnings.ASSEMBLED.values() for code in own]
    assert [code for code in codes if f'"{code}"' not in source] == []


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: file.parent.name)
def test_a_report_fits_the_schema_as_stored_and_as_written_today(file, validator):
    stored = json.loads(file.read_text("utf-8"))
    validator.validate(stored)
    validator.validate(json.loads(sparring.load_report(file).to_json()))
    for fault in ({"warnings": [{"code": 3}]}, {"format": 2}, {"kind": "other"}, {"extra": 1}):
        with pytest.raises(ValidationError):
            validator.validate(stored | fault)
