import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy.stats import binomtest

from sparring import InputError, compare
from sparring.report.documents import as_markdown
from sparring.report.judging import judged, refuse_unmeasured
from sparring.report.policy import Rule, read_policy
from sparring.report.schema import Finding
from sparring.report.tables import Table

TEXT = '[[rule]]\nname = "Süd holds"\nMetric = "robust"\neps = "2/255"\nmin = 0.4\n'


def outcome(report, **rule):
    return judged(read_policy([rule]), report.figures()).rules[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "p.toml").write_text(TEXT, encoding, newline="\r\n")
    expected = Rule(name="Süd holds", metric="robust", eps=2 / 255, min=0.4)
    assert read_policy(tmp_path / "p.toml").rules == [expected]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must be 1 to"),
        (TEXT.replace("[[rule]]", "[rule]"), r"\[\[rule\]\]"),
        (TEXT.replace("rule", "rules"), "'rules' outside"),
        (TEXT.replace("min", "minn"), "Did you mean 'min'"),
        (TEXT.replace("min = 0.4", ""), "a min, a max"),
        (TEXT.replace('"2/255"', "2/255"), "straight quotes"),
        (TEXT.replace("0.4", "nan"), "not a number"),
        (TEXT + "max = 0.3", "at most its max"),
        (TEXT + "confidence = 95", "such as 0.95"),
        (TEXT + "strength = 3", "name a corruption"),
        (TEXT + "metric = 'clean'", "at most once"),
    ],
)
def test_a_faulty_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "p.toml").write_text(text, "utf-8")
    with pytest.raises(InputError, match=cause):
        read_policy(tmp_path / "p.toml")


@given(
    name=st.text(
        st.characters(min_codepoint=33, max_codepoint=0x24F, exclude_characters="\x7f\x85\xa0"),
        min_size=1,
    ),
    limits=st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted),
    levels=st.integers(0, 255),
)
def test_a_written_rule_reads_back(tmp_path_factory, name, limits, levels):
    rule = Rule(name=name, metric="robust", min=limits[0], max=limits[1], eps=levels / 255)
    fields = rule.model_dump(exclude_none=True) | {"eps": f"{levels}/255"}
    lines = ["[[rule]]", *(f"{key} = {json.dumps(value)}" for key, value in fields.items())]
    (file := tmp_path_factory.getbasetemp() / "rule.toml").write_text("\n".join(lines))
    assert read_policy(file).rules == [rule]


VALUES = st.one_of(
    st.sampled_from(["robust", "clean", "class", "8/255", "mean", 0.1, 0.5, 0.95, 3]),
    st.floats(),
    st.integers(),
    st.text(max_size=4),
    st.booleans(),
    st.lists(st.floats(), max_size=2),
)


@given(fields=st.dictionaries(st.sampled_from([*Rule.model_fields]), VALUES, max_size=3))
def test_any_rule_is_refused_or_judged(make_audit, fields):
    figures = list(make_audit({0.1: "rrbm"}).figures())
    try:
        refuse_unmeasured(
            policy := read_policy([{"metric": "robust", "min": 0.5} | fields]), figures
        )
    except InputError:
        return
    assert judged(policy, figures).rules[0].value in (0.5, 0.75)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"metric": "robust", "eps": 0.2, "min": 0}, "no eps '0.2'.* It has 0.1"),
        ({"metric": "certified", "min": 0}, "needs --certify"),
        ({"metric": "miou", "min": 0}, "It has clean, accuracy, robust, unbroken"),
        ({"metric": "clean", "eps": 0.1, "min": 0}, "no eps"),
        ({"metric": "robust", "area": 0.1, "min": 0}, "no area"),
        ({"metric": "clean", "corruption": "fog", "min": 0}, "Add --corruptions"),
        ({"metric": "robust", "min": 40}, "write 0.4"),
        ({"max_drop": 0.1}, "sparring compare"),
    ],
)
def test_a_rule_on_what_is_not_measured_is_refused_and_never_passes(make_audit, rule, cause):
    report = make_audit({0.1: "rrbm"})
    with pytest.raises(InputError, match=cause):
        refuse_unmeasured(read_policy([rule]), report.figures())
    assert not outcome(report, **rule).passed


def test_a_rule_with_no_eps_holds_at_every_one(make_audit):
    report = make_audit({0.1: "rrrb", 0.2: "rbbb"})
    assert outcome(report, metric="robust", min=0.25).passed
    assert outcome(report, metric="robust", min=0.26).value == 0.25
    assert outcome(report, metric="robust", eps=0.1, min=0.75).passed
    assert outcome(report, metric="accuracy", min=1).passed


def test_an_inconclusive_image_helps_neither_a_floor_nor_a_ceiling(make_audit):
    report = make_audit({0.1: "rrib"})
    limits = [{"min": 0.5}, {"min": 0.75}, {"max": 0.5}, {"max": 0.75}]
    passed = [outcome(report, metric="robust", **each).passed for each in limits]
    assert passed == [True, False, False, True]
    assert outcome(report, metric="unbroken", min=0.75).passed
    late = report.model_copy(update={"warnings": [Finding(code="time-limit", message="")]})
    assert not outcome(late, metric="unbroken", min=0).passed


def test_confidence_takes_the_intervals_end_and_says_how_many_more_would_do(make_audit):
    def low(images):
        return binomtest(images // 2, images).proportion_ci(0.9, "wilson").low

    rule = outcome(make_audit({0.1: "rb" * 20}), metric="robust", min=0.4, confidence=0.9)
    assert (rule.passed, rule.value, rule.bound) == (False, 0.5, pytest.approx(low(40)))
    enough = 2 * int(np.ceil((40 + rule.more_images) / 2))
    assert low(enough - 2) < 0.4 <= low(enough)
    assert (
        outcome(make_audit({0.1: "rb" * 20}), metric="robust", min=0.5, confidence=0.9).more_images
        is None
    )


def test_a_comparison_limits_the_drop_and_floors_the_later_run(make_audit):
    runs = {"old": make_audit({0.1: "rrrb" * 10}), "new": make_audit({0.1: "rrbm" * 10})}
    rules = [
        {"metric": "robust", "max_drop": 0.25},
        {"metric": "robust", "max_drop": 0.25, "confidence": 0.95},
        {"metric": "clean", "max_drop": 0.2},
        {"metric": "robust", "min": 0.6},
    ]
    found = compare(runs, policy=rules).policy.rules
    assert [(each.passed, each.value) for each in found] == [
        *[(True, 0.25), (False, 0.25), (False, 0.25)],
        (False, 0.5),
    ]
    assert found[1].bound == pytest.approx(-compare(runs).differences[1].interval[0])


def test_hostile_names_stay_text_in_xml_and_markdown(hostile_audit, hostile_names, tmp_path):
    rules = [
        {"name": name, "metric": "clean", "min": at % 2} for at, name in enumerate(hostile_names)
    ]
    verdict = judged(read_policy(rules), hostile_audit.figures())
    hostile_audit.model_copy(update={"policy": verdict}).save(tmp_path)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [case.find("failure") is None for case in suite] == [
        rule.passed for rule in verdict.rules
    ]
    assert suite[0].get("name") == hostile_names[0]
    for name in ("summary.md", "model-card.md"):
        text = (tmp_path / name).read_text("utf-8").rpartition("---\n\n")[2]
        blocks = MarkdownIt().enable("table").parse(text)
        assert {part.type for block in blocks for part in block.children or ()} == {"text"}
        assert "html_block" not in {block.type for block in blocks}


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
def test_any_text_comes_back_from_a_markdown_cell(text):
    (table := Table("Name")).add(text, {"Next": "x"})
    cells = [
        each for each in MarkdownIt().enable("table").parse(as_markdown([table])) if each.children
    ]
    assert ["".join(part.content for part in each.children) for each in cells[2:]] == [text, "x"]
