"""From a policy and groups to the decision, its advice and its evidence, on the command line."""

import csv
import hashlib
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import sparring
from sparring.commands.audit.groups import ranked
from sparring.report.schema import Group, Verdicts
from sparring.tasks.presentation import ClassPresentation
from tests.tasks import subjects

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

NET = """
import torch
def net(scale=10.0):
    layer = torch.nn.Linear(64, 2)
    layer.weight.data = torch.tensor([[-scale], [scale]]).repeat(1, 64) / 64
    layer.bias.data = torch.tensor([scale, -scale]) / 2
    return torch.nn.Sequential(torch.nn.Flatten(), layer)
def other():
    return net(11.0)
"""
USUAL = ("net.py:net", "test.npz", "--eps", 0.05, "--effort", "quick")
EACH_SITE = '[[rule]]\nname = "Sites"\nmetric = "robust"\neps = 0.05\nmin = 0.4\neach = "site"\n'


@pytest.fixture
def audit(command):
    """Of 30 images each, 27 hold in the north and 6 in the south. The 2 in the west hold."""
    holds = np.array([1] * 27 + [0] * 3 + [1] * 6 + [0] * 24 + [1, 1])
    y = np.arange(62) % 2
    x = subjects.grey(torch.tensor(0.5 + (2 * y - 1) * (0.02 + 0.06 * holds)).float())
    np.savez("test.npz", x=x, y=y, Site=["north"] * 30 + ["south"] * 30 + ["west"] * 2)
    Path("net.py").write_text(NET)
    Path("policy.toml").write_text(EACH_SITE)
    return lambda *words: command("audit", *USUAL, *words)


def stored(folder="run"):
    return json.loads(Path(folder, "report.json").read_text())


def test_a_missed_rule_names_its_group_and_the_report_leads_with_it(audit):
    done = audit("--group-by", "site,class", "--policy", "policy.toml", "--out", "run")
    report = stored()
    groups = [(g["value"], g["samples"], g["results"][0]["robust"]) for g in report["groups"]]
    assert groups[:3] == [("south", 30, 6), ("north", 30, 27), ("west", 2, 2)]
    assert {each[:2] for each in groups[3:]} == {("0", 31), ("1", 31)}
    (rule,) = report["policy"]["rules"]
    assert (done.status, rule["passed"], rule["value"], rule["group"]) == (1, False, 0.2, "south")
    assert report["policy"]["sha256"] == hashlib.sha256(EACH_SITE.encode()).hexdigest()
    assert [each["code"] for each in report["warnings"]] == ["weak-group"]
    header = Path("run/report.html").read_text().partition("<body")[2].partition("</header>")[0]
    assert all(
        word in header for word in ('class="failed"', "Sites", "south", report["created"][:10])
    )
    assert "1 of 3 figures missed" in Path("run/summary.md").read_text()
    card = yaml.safe_load(Path("run/model-card.md").read_text().split("---\n")[1])
    metrics = card["model-index"][0]["results"][0]["metrics"]
    assert [each["value"] for each in metrics] == [1, pytest.approx(35 / 62, abs=1e-6)]


def test_no_group_is_called_the_worst_where_all_are_equal(audit):
    report = sparring.audit(*USUAL[:2], 0.01, effort="quick", group_by="site")
    assert report.headline().endswith("All groups fared alike.")


def test_a_rule_is_refused_before_any_work(audit, command, monkeypatch):
    monkeypatch.setattr("sparring.search.auditor.Auditor.__init__", None)
    for old, new in (("0.05", "0.1"), ("site", "ward"), ("robust", "certified")):
        Path("policy.toml").write_text(EACH_SITE.replace(old, new))
        done = audit("--policy", "policy.toml", "--out", "run")
        assert (done.status, new in done.err, Path("run").exists()) == (2, True, False)
    words = ("--policy", "policy.toml", "--out", "run")
    assert command("patch", *USUAL[:2], "--area", 0.1, *words).status == 2
    assert command("federate", "audit", *USUAL, "--clients", "iid:2", *words).status == 2


def test_an_audit_by_queries_passes_only_on_what_it_left_unbroken(audit, command):
    Path("left.toml").write_text('[[rule]]\nmetric = "unbroken"\nmin = 0.5\n')
    words = ("--queries", 60, "--limit", 12, "--save-examples", "--group-by", "site")
    assert audit(*words, "--policy", "left.toml", "--fail-under", 0.01, "--out", "run").status == 1
    assert [rule["passed"] for rule in stored()["policy"]["rules"]] == [True, False]
    assert "can only query the model, 60 times" in Path("run/model-card.md").read_text()
    assert command("verify", "run", *USUAL[:2]).status == 0


def test_a_group_that_the_sample_missed_cannot_pass(audit):
    Path("policy.toml").write_text(EACH_SITE.replace("0.4", "0"))
    assert audit("--policy", "policy.toml", "--limit", 5, "--out", "run").status == 1
    assert "'west' has no images" in stored()["policy"]["rules"][0]["message"]
    assert audit("--policy", "policy.toml").status == 0
    edit_report(lambda own: own["groups"].pop())
    assert "Groups are left out: west." in sparring.verify("run", *USUAL[:2]).mismatches


def test_groups_resume_and_a_changed_column_is_refused(audit, monkeypatch):
    monkeypatch.setattr("sparring.search.auditor.Auditor.chunk_size", 20)
    given = {"eps": 0.05, "effort": "quick", "group_by": "site"}

    def interrupt(title, done, total):
        if done > 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sparring.audit(*USUAL[:2], **given, out="run", progress=interrupt)
    arrays = dict(np.load("test.npz"))
    np.savez("moved.npz", **arrays | {"Site": arrays["Site"][::-1]})
    with pytest.raises(sparring.InputError, match="groups_sha256"):
        sparring.audit(USUAL[0], "moved.npz", **given, out="run", resume=True)
    resumed = sparring.audit(*USUAL[:2], **given, out="run", resume=True)
    assert resumed.groups == sparring.audit(*USUAL[:2], **given).groups


def test_a_policy_that_comes_after_the_figures_says_so(audit):
    assert audit("--fail-under", 0.9, "--out", "run").status == 1
    assert audit("--fail-under", 0.9, "--out", "run", "--resume").status == 1
    assert not stored()["policy"]["is_late"]
    assert audit("--fail-under", 0.5, "--out", "run", "--resume").status == 0
    assert "after the run had finished" in Path("run/report.html").read_text()


def test_a_drop_in_one_group_is_seen_where_the_whole_hides_it(audit, command):
    audit("--group-by", "site", "--out", "old")
    rows = Path("old/samples.csv").read_text()
    Path("net.py").write_text(
        NET + "def shifted():\n    own = net()\n    own[1].bias.data[0] += 0.8\n    return own\n"
    )
    command("audit", "net.py:shifted", *USUAL[1:], "--group-by", "site", "--out", "new")
    assert Path("new/samples.csv").read_text() != rows
    Path("drop.toml").write_text('[[rule]]\nmetric = "robust"\nmax-drop = 0.2\n')
    assert command("compare", "old", "new", "--policy", "drop.toml").status == 0
    Path("drop.toml").write_text('[[rule]]\nmetric = "robust"\nmax-drop = 0.2\neach = "site"\n')
    assert command("compare", "old", "new", "--policy", "drop.toml", "--out", "both").status == 1
    assert (stored("both")["policy"]["rules"][0]["value"], Path("both/junit.xml").exists()) == (
        0.5,
        True,
    )


def test_each_client_is_a_group(audit):
    sites = np.load("test.npz")["Site"][:60]
    data = tuple(np.load("test.npz")[name][:60] for name in "xy")
    rules = [{"metric": "robust", "min": 0.4, "each": each} for each in ("client", "class")]
    given = {"clients": sites, "workers": 1, "effort": "quick", "policy": rules}
    by_client, by_class = sparring.federate_audit(USUAL[0], data, 0.05, **given).policy.rules
    assert (by_client.passed, by_client.group, by_client.value) == (False, "south", 0.2)
    assert (by_class.passed, by_class.value) == (True, 16 / 30)


def test_groups_span_clients_and_a_missed_client_cannot_pass(audit):
    arrays = dict(np.load("test.npz"))
    np.savez("two.npz", **{name: each[:60] for name, each in arrays.items()})
    rules = [{"metric": "robust", "min": 0.4, "each": "site"}]
    given = {"clients": "iid:3", "workers": 1, "effort": "quick", "policy": rules}
    report = sparring.federate_audit(USUAL[0], "two.npz", 0.05, **given)
    groups = [(g.value, g.samples, g.results[0].robust) for g in report.pooled.groups]
    assert (groups, report.policy.rules[0].value) == ([("south", 30, 6), ("north", 30, 27)], 0.2)
    assert "By site" in report.to_html()
    small = sparring.federate_audit(*USUAL[:2], 0.05, **given)  # the west has 2 images
    assert (small.pooled.groups, small.policy.passed) == ([], False)
    assert "groups-withheld" in {each.code for each in small.warnings}
    given |= {"clients": "iid:30", "policy": [{"metric": "clean", "min": 0.5, "each": "client"}]}
    (rule,) = sparring.federate_audit(*USUAL[:2], **given, limit=9).policy.rules
    assert (rule.passed, "had no image" in rule.message) == (False, True)


def test_a_patch_has_groups_and_a_wrong_image_is_not_robust(audit):
    Image.new("RGBA", (4, 4), "white").save("white.png")
    arrays = dict(np.load("test.npz"))
    arrays["x"][[*range(30), 60, 61]] = 0.1  # too dark for the patch to help
    arrays["y"][:], arrays["Site"][60:] = 0, "north"
    np.savez("test.npz", **arrays)
    rules = [{"metric": "success", "max": 0.5, "each": "Site"}]
    report = sparring.patch(*USUAL[:2], 0.3, patch="white.png", target=1, policy=rules, out="run")
    success = {g["value"]: g["results"][0]["success"] for g in stored()["groups"]}
    assert (success["north"], sum(success.values())) == (0, report.results[0].success)
    assert (report.policy.passed, "group is Site 'south'" in report.headline()) == (False, True)
    assert sparring.load_report("run").groups == report.groups

    # It always answers 2, so the patch never reaches its target, and no image is right.
    wrong = subjects.linear([0.0, 0.0, 0.01], [0.0, 0.0, 9.0])
    data, rules = (arrays["x"][:8], arrays["y"][:8]), [{"metric": "robust", "min": 0.5}]
    report = sparring.patch(wrong, data, 0.3, patch="white.png", target=1, policy=rules)
    assert (report.results[0].success, report.policy.rules[0].value) == (0, 0)


def test_groups_that_are_alike_seldom_raise_an_alarm():
    generator, task, alarms = np.random.default_rng(0), ClassPresentation(True), 0

    def group(samples, clean, robust, value="", column=""):
        results = [Verdicts(norm="linf", eps=0.1, robust=robust)]
        return Group(column=column, value=value, samples=samples, clean=clean, results=results)

    for _ in range(600):
        sizes = generator.integers(3, 80, 8)
        counts = np.stack(
            [sizes, clean := generator.binomial(sizes, 0.9), generator.binomial(clean, 0.5)]
        )
        groups = [group(*own, str(at), "site") for at, own in enumerate(counts.T.tolist())]
        alarms += any(each.behind for each in ranked(groups, group(*counts.sum(1).tolist()), task))
    assert alarms <= 30


def test_a_metrics_error_is_that_of_its_mean():
    class Error(subjects.Regression):
        def stats(self, outputs, goal):
            return [{"missed": each} for each in (outputs - goal.label).abs()[:, 0].tolist()]

    levels, errors = torch.linspace(0.3, 0.7, 400), torch.rand(400)
    data, rule = (
        (subjects.grey(levels), levels + errors),
        {"metric": "missed", "max": 1, "confidence": 0.95},
    )
    report = sparring.audit(
        subjects.linear([1.0], [0.0]), data, 0, task=Error(2, False), policy=[rule]
    )
    assert report.errors["missed"] == pytest.approx(float(errors.std()) / 20, rel=0.35)
    reach = report.policy.rules[0].bound - report.metrics["missed"]
    assert reach == pytest.approx(2.093 * report.errors["missed"], rel=1e-3)  # Student's, for 19


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        (("--eps", 0.2), "--eps 0.05"),
        (("--eps", 0.01, "--effort", "standard"), "--eps 0.02"),
        (("--fail-under", 0.1), "--save-examples"),
        (("--policy", "sure.toml", "--limit", 20), "--limit"),
    ],
)
def test_the_advised_audits_run_as_printed(audit, command, words, flag, monkeypatch):
    monkeypatch.setattr("sparring.commands.audit.run.AuditRun._has_imagenet_c", lambda _: False)
    Path("sure.toml").write_text('[[rule]]\nmetric = "clean"\nmin = 0.9\nconfidence = 0.95\n')
    given = dict(zip(USUAL[2::2], USUAL[3::2], strict=True)) | dict(
        zip(words[::2], words[1::2], strict=True)
    )
    command("audit", *USUAL[:2], *(word for pair in given.items() for word in pair), "--out", "run")
    lines = [each["command"] for each in stored()["advice"] if " audit " in (each["command"] or "")]
    assert any(flag in line for line in lines)
    assert all(f"<pre>{line}</pre>" in Path("run/report.html").read_text() for line in lines)
    assert command(*shlex.split(next(each for each in lines if flag in each))[1:]).status == 0


@pytest.mark.slow
def test_the_advised_hardening_runs_as_the_terminal_prints_it(
    audit, command, tmp_path, monkeypatch
):
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a/b")
    inputs = (f"{tmp_path}/net.py:net", tmp_path / "test.npz")
    lines = command("audit", *inputs, "--eps", 0.05, "--fail-under", 0.9).out.splitlines()
    (line,) = (each for each in lines if each.startswith("  sparring train"))
    assert str(tmp_path) in line
    assert command(*shlex.split(line)[1:], "--out", "hardened").status == 0
    assert command("verify", "hardened", "hardened", inputs[1]).status == 0
    assert command("verify", "hardened", *inputs).status == 1


def edit_rows(change):
    with Path("run/samples.csv").open() as file:
        rows = list(csv.DictReader(file))
    change(rows)
    with Path("run/samples.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def edit_report(change):
    change(report := stored())
    Path("run/report.json").write_text(json.dumps(report))


def edit_data(name, at, value):
    arrays = dict(np.load("test.npz"))
    arrays[name][at] = value
    np.savez("test.npz", **arrays)


def hide_an_example():
    """In every file alike, apart from the example's own."""
    edit_rows(lambda rows: rows[27].update(status="robust", example=""))
    edit_report(
        lambda report: report["results"][0].update(
            robust=36, broken=26, broken_8bit=0, broken_jpeg=0
        )
    )


def pass_it(report):
    report["policy"]["passed"] = report["policy"]["rules"][0]["passed"] = True


EXAMPLE = "run/examples/eps-0/27.npy"
FORGERIES = {
    "SHA-256 is": lambda: Path("net.py").write_text(NET.replace("10.0", "11.00")),
    "cannot be opened as": lambda: Path("net.py").write_text(
        "import torch\nnet = lambda: torch.nn.Conv2d(1, 3, 1)"
    ),
    "images and labels": lambda: edit_data("x", (3, 0, 0, 0), 0),
    "the label or the answer": lambda: edit_data("y", 3, 0),
    "other groups": lambda: edit_data("Site", 3, "south"),
    "missing": lambda: Path(EXAMPLE).unlink(),
    "damaged": lambda: Path(EXAMPLE).write_bytes(Path(EXAMPLE).read_bytes()[:200]),
    "outside its eps": lambda: np.save(EXAMPLE, np.load(EXAMPLE) - np.float32(0.1)),
    "its row's verdict": hide_an_example,
    "do not add up": lambda: edit_report(lambda own: own["results"][0].update(robust=34)),
    "accuracy is 1, not": lambda: edit_report(lambda own: own["metrics"].update(accuracy=0.9)),
    "miou is nan, not": lambda: edit_report(lambda own: own["metrics"].update(miou=0.9)),
    "robust is 6, not": lambda: edit_report(
        lambda own: own["groups"][0]["results"][0].update(robust=5)
    ),
    "another outcome": lambda: edit_report(pass_it),
    "not the run's policy": lambda: Path("policy.toml").write_text(EACH_SITE.replace("0.4", "0.1")),
}


@pytest.mark.parametrize("said", FORGERIES)
def test_verify_says_what_does_not_match(audit, command, said):
    audit("--policy", "policy.toml", "--save-examples", "--mean", 0.001, "--out", "run")
    FORGERIES[said]()
    done = command("verify", "run", *USUAL[:2], "--policy", "policy.toml", "--json")
    assert (done.status, said in " ".join(json.loads(done.out)["mismatches"])) == (1, True)


def test_verify_recalls_the_runs_settings_but_never_its_code(audit, command):
    audit("--mean", 0.001, "--limit", 9, "--seed", 3, "--target", 1, "--out", "run")
    edit_report(
        lambda own: own.update(command=own["command"] + " --task gone.py:task --weights gone")
    )
    done = command("verify", "run", *USUAL[:2])
    assert (done.status, "had no --save-examples" in done.out) == (0, True)
    assert command("verify", "run", *USUAL[:2], "--mean", 0.002).status == 1
    assert command("verify", "nowhere", *USUAL[:2]).status == 2
    assert command("verify", "run", "gone.py:net", USUAL[1]).status == 2


def test_a_row_that_was_moved_to_another_image_is_damage(audit, command):
    command("audit", *USUAL[:2], "--eps", "0.01,0.05", "--limit", 4, "--out", "run")
    edit_rows(lambda rows: rows[0].update(index=rows[-1]["index"]))
    done = command("verify", "run", *USUAL[:2])
    assert (done.status, "do not add up" in done.out) == (1, True)


def test_a_missed_ceiling_of_zero_is_answered_with_hardening():
    rules = [{"metric": "missed", "eps": subjects.EPS, "max": 0}]
    report = subjects.audit(subjects.regress(graded=True), policy=rules)
    assert report.advice[0].message.startswith("Harden the model")


def test_no_drop_in_a_metric_passes_on_queries_alone():
    """Every image falls, so none is inconclusive, but not as far as gradients take it."""
    subject = subjects.values()
    runs = {"old": subjects.audit(subject, eps=0.25)}
    runs["new"] = subjects.audit(subject, eps=0.25, queries=200)
    assert runs["new"].results[0].inconclusive == 0
    rules = [{"max_drop": 0.5}, {"metric": "clean", "max_drop": 0}]
    comparison = sparring.compare(runs, policy=rules)
    attacked, clean = comparison.policy.rules
    assert (attacked.passed, "queried" in attacked.message, clean.passed) == (False, True, True)
    with pytest.raises(sparring.InputError, match="queried"):
        comparison.worst_drop()
