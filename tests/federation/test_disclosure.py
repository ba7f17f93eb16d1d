"""No figure on a few images leaves a real site, or stands in a federated report."""

import csv
import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import sparring
from sparring import InputError
from sparring.core.errors import RunError
from sparring.federation.disclosure import FLOOR, sharing_a_row
from sparring.report.judging import judged
from sparring.report.policy import read_policy

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 8), min_size=1, max_size=7).filter(lambda sizes: sum(sizes) >= FLOOR)
)
def test_no_row_is_under_the_floor_and_no_more_share_one_than_must(sizes):
    shared = [sizes[place] for place in sharing_a_row(sizes)]
    own = [size for place, size in enumerate(sizes) if place not in sharing_a_row(sizes)]
    assert min(own + [sum(shared)] * bool(shared)) >= FLOOR
    small = sum(size for size in sizes if size < FLOOR)
    assert sum(size >= FLOOR for size in shared) == (0 < small < FLOOR)


def owners(**sizes):
    return [name for name, size in sizes.items() for _ in range(size)]


def test_a_lone_image_is_in_no_row_and_no_difference_of_rows(world, judge, tmp_path):
    (x, y), clients = world.data, owners(big=71, lone=1, next=8)
    metrics = lambda model, x, y: {"light": x.mean((1, 2, 3))}  # noqa: E731
    options = {"clients": clients, "workers": 1, "metrics": metrics, "out": tmp_path}
    sparring.federate_audit(judge, world.data, 0.05, **options)
    report, central = sparring.load_report(tmp_path), sparring.audit(judge, world.data, 0.05)
    for field in ("samples", "clean", "results", "classes"):
        assert getattr(report.pooled, field) == getattr(central, field)
    big, shared = report.clients
    assert (big.id, big.samples, shared.members) == ("big", 71, ["lone", "next"])
    assert shared.robust == sum(row.status == "robust" for row in central.rows[71:])
    assert shared.loss == pytest.approx(F.cross_entropy(judge(x[71:]), y[71:]).item())
    assert shared.metrics == {"light": pytest.approx(float(x[71:].mean()))}
    assert report.loss == pytest.approx(F.cross_entropy(judge(x), y).item())
    table = csv.DictReader((tmp_path / "clients.csv").read_text().splitlines())
    assert [(row["id"], row["samples"]) for row in table] == [("big", "71"), ("lone + next", "9")]
    assert report.headline().startswith("Over 3 clients")
    assert "joins the 2 smallest" in (tmp_path / "report.html").read_text()


def test_strategies_share_the_same_row(world, judge, tmp_path):
    def swap(model, train, context):
        model.network[1].weight.data = model.network[1].weight.data.flip(0)

    options = {"clients": owners(a=2, big=72, b=2, c=4), "workers": 1, "out": tmp_path}
    sparring.federate_personalize(judge, world.data, strategies=[swap], **options)
    report = sparring.load_report(tmp_path)  # which checks that they line up
    assert [(each.id, each.samples) for each in report.clients] == [("big", 36), ("a + b + c", 4)]
    assert report.strategies[0].clients[1].lost == [report.clients[1].clean]


def test_a_round_on_one_image_has_no_loss(world, network):
    options = {"clients": owners(a=2, b=78), "workers": 1, "recipe": "natural", "cohort": 1}
    report = sparring.federate_train(network(), world.data, rounds=6, **options)
    assert {(each.samples, each.loss is None) for each in report.rounds} == {(1, True), (62, False)}
    assert "The loss in each round" in report.to_html()


def test_a_class_of_one_image_takes_the_counts_by_class_away(world, judge):
    y = (torch.arange(80) == 0).long()
    report = sparring.federate_audit(judge, (world.data[0], y), clients="iid:2", workers=1)
    assert (report.pooled.samples, report.pooled.classes) == (80, [])


def test_a_report_on_too_few_images_in_all_is_refused(world, judge):
    with pytest.raises(InputError, match=r"leaves 1 image to score.*--limit"):
        sparring.federate_audit(judge, world.data, clients=world.clients, limit=1)
    options = {"clients": ["a", "a", "b", "b"] * 2, "max_clients": 1, "strategies": "head"}
    with pytest.raises(InputError, match="leaves 2 images to score"):
        sparring.federate_personalize(judge, tuple(each[:8] for each in world.data), **options)


@pytest.mark.parametrize("size", [1, 4])
def test_a_small_site_sends_only_its_name_and_no_gate_passes(size, sites, wire, tiny_model):
    report = sparring.federate_audit(tiny_model, sites(north=20, tiny=size), 0.05, effort="quick")
    (said,) = wire.heard["tiny"]
    assert (set(said.facts), said.tensors) == ({"name", "reason"}, {})
    assert "fewer than 5 images" in said.facts["reason"]
    assert [(each.id, each.is_withheld) for each in report.failed] == [("tiny", True)]
    assert (report.pooled.samples, report.pooled.data.available) == (20, 20)
    assert "'tiny'" in next(w.message for w in report.warnings if w.code == "clients-withheld")
    assert "1 client that withheld" in report.headline()
    assert "or withheld their figures" in report.to_html()
    (rule,) = judged(read_policy([{"metric": "clean", "min": 0}]), report.figures()).rules
    assert (rule.passed, "a client was not audited" in rule.message) == (False, True)


def test_the_floor_is_the_sites_own(sites, tiny_model):
    chosen = sites(shy={"size": 20, "floor": 21}, open={"size": 3, "floor": 3}, usual=5)
    report = sparring.federate_audit(tiny_model, chosen)
    assert [each.id for each in report.clients] == ["open", "usual"]
    assert "fewer than 21" in report.failed[0].reason


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("audit", {"limit": 2}),
        ("train", {"limit": 2, "test_share": 0.5, "recipe": "natural"}),
        ("train", {"test_limit": 2, "test_share": 0.5, "recipe": "natural"}),
        ("personalize", {"test_share": 0.05}),
        ("personalize", {"test_share": 0.95}),
    ],
)
def test_a_server_cannot_cut_a_site_down(command, options, sites, wire, tiny_model):
    with pytest.raises(RunError, match="north: It withholds its figures"):
        getattr(sparring, f"federate_{command}")(tiny_model, sites(north=20, south=20), **options)
    assert [set(said.facts) for said in wire.heard["north"]] == [{"name", "reason"}]


def test_nor_can_it_once_the_site_has_greeted_it(sites, wire, tiny_model):
    chosen = sites(north=20)

    def cut(title, done, total):
        chosen.shared["wanted"]["limit"] = 1

    with pytest.raises(RunError, match="It withholds its figures"):
        sparring.federate_audit(tiny_model, chosen, progress=cut)
    assert set(wire.heard["north"][-1].facts) == {"failed"}


@pytest.mark.parametrize(
    ("command", "damaged", "options"),
    [
        ("audit", "test", {}),
        ("train", "train", {"recipe": "natural", "rounds": 1}),
        ("personalize", "train", {"strategies": "head"}),
        ("personalize", "test", {"strategies": "head"}),
    ],
)
def test_damaged_images_do_not_count(command, damaged, options, sites, wire, tiny_model, tmp_path):
    for split, number in itertools.product(("train", "test"), range(6)):
        (file := tmp_path / f"scans/{split}/{number % 2}/{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.new("L", (4, 4), 10 * number + len(split)).save(file)
        if split == damaged and number:
            file.write_bytes(b"half an image")
    chosen = sites(north={"data": str(tmp_path / "scans")})
    with pytest.raises(RunError, match="It withholds its figures"):
        getattr(sparring, f"federate_{command}")(tiny_model, chosen, skip_damaged=True, **options)
    greeting, last = wire.heard["north"]
    assert (greeting.facts["test"], set(last.facts), last.tensors) == (6, {"failed"}, {})


@pytest.mark.parametrize(("size", "classes"), [(9, []), (10, [15, 15])])
def test_a_site_keeps_its_counts_by_class_if_one_is_rare(size, classes, sites, wire, tiny_model):
    chosen = sites(north=20, south=size)
    report = sparring.federate_audit(tiny_model, chosen)
    sent = wire.heard["south"][-1].facts["counts"]
    assert any(name.startswith("class") for name in sent) == bool(classes)
    assert [each.samples for each in report.pooled.classes] == classes  # never those of some sites
