"""A verdict for other programs: JUnit XML for a CI server, and Markdown for a job's summary."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from sparring.report.policy import Verdict
from sparring.report.schema import Finding
from sparring.report.tables import Cell, Table
from sparring.report.text import printable

# What could begin markup, a link, a mention or a formula within a line.
_MARKS = re.compile(r"[\\`*_\[\]<>|~&$#@!]|:(?=[/a-zA-Z])|(?<=www)\.")


def as_junit(verdict: Verdict, kind: str) -> str:
    """A test case for each rule."""
    counts = {"tests": str(len(verdict.rules)), "failures": str(len(verdict.missed)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=printable(verdict.name))
    for rule in verdict.rules:
        name, message = printable(rule.name), printable(rule.message)
        case = ElementTree.SubElement(suite, "testcase", name=name, classname=f"sparring.{kind}")
        tag, own = ("system-out", {}) if rule.passed else ("failure", {"message": message})
        ElementTree.SubElement(case, tag, own).text = message
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def rules_table(verdict: Verdict) -> Table:
    """The missed ones first."""
    table = Table("Rule", wraps=True)
    for rule in sorted(verdict.rules, key=lambda each: each.passed):
        result = Cell("Passed", "good") if rule.passed else Cell("Failed", "bad")
        table.add(rule.name, {"Result": result, "Why": rule.message})
    return table


def as_summary(
    verdict: Verdict, headline: str, parts: Sequence[Table | str], warnings: Sequence[Finding]
) -> str:
    warned = [f"Warning ({each.code}): {each.message}" for each in warnings]
    policy = f"Policy: {verdict.name}, SHA-256 {verdict.sha256}"
    body = as_markdown([headline, rules_table(verdict), *warned, *parts, policy])
    return f"## {verdict.word} {escaped(verdict.in_words())}\n\n{body}"


def as_markdown(parts: Sequence[Table | str]) -> str:
    """Each text must begin with words of Sparring's own."""
    blocks = (escaped(each) if isinstance(each, str) else _markdown(each) for each in parts if each)
    return "\n\n".join(blocks) + "\n"


def escaped(text: str) -> str:
    return _MARKS.sub(r"\\\g<0>", printable(text))


def _markdown(table: Table) -> str:
    first, *rest = (f"| {' | '.join(map(escaped, texts))} |" for texts in table.texts())
    return "\n".join([first, "|---" * (1 + len(table.headings)) + "|", *rest])
