import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sparring
from sparring import InputError

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

# The brightness at which a tile's score is 0.3, and so its box is lost.
THRESHOLD = 0.5 + math.log(0.3 / 0.7) / 20


def statuses(report):
    return [row.status for row in report.rows]


def codes(report):
    return [warning.code for warning in report.warnings]


@pytest.mark.parametrize(
    "before", [lambda x: x, lambda x: (255 * x).round() / 255], ids=["plain", "rounded"]
)
def test_objects_vanish_exactly_where_they_can(tiles, before):
    data = tiles.scenes([0.4, THRESHOLD + 0.09, THRESHOLD + 0.11, 0.9])
    report = sparring.audit(tiles(before), data, 0.1, goal="vanish", min_score=0.3, effort="quick")
    # Sliding 4 pixels leaves an IoU of 1/3, which is a loss but no vanishing.
    assert statuses(report) == ["misclassified", "broken", "robust", "robust"]
    assert (report.detection.objects, report.detection.clean.found) == (4, 3)
    assert report.results[0].broken_8bit == 1


@pytest.mark.parametrize(
    ("goal", "short", "enough"),
    [
        ("move", 0.06, 0.08),
        ("move", 0.06, 0.5),  # where the box can slide out of sight, which is no move
        ("any", 0.06, 0.08),
        ("appear", 0.44, 0.47),
        ("relabel", 0.44, 0.47),
        ("relabel", 0.44, 0.9),
    ],
)
def test_each_goal_is_met_just_past_its_known_eps(tiles, goal, short, enough):
    """A slide of 8/3 pixels, at eps 1/15, halves the IoU. A dark tile lights at the threshold."""
    target = 1 if goal == "appear" else None
    report = sparring.audit(tiles(), tiles.scenes([0.9]), [short, enough], goal=goal, target=target)
    assert statuses(report) == ["robust", "broken"]
    assert ("only tries to" in report.headline()) == (goal != "any")
    scores = report.detection.attacked[1]
    assert {"move": scores.moved, "relabel": scores.relabelled}.get(goal, scores.false_boxes) > 0


def test_the_change_in_sigma_is_that_of_the_same_candidate(tiles):
    report = sparring.audit(tiles(), tiles.scenes([0.9, 0.8]), 0.02, goal="vanish", effort="quick")
    (scores,) = report.detection.attacked
    assert (scores.sigma_rose, scores.sigma_ratio) == (2, pytest.approx(math.exp(0.04), rel=1e-3))


def test_a_failed_attack_is_not_robustness(tiles):
    class Cut(tiles):
        def forward(self, x):
            return {name: each.detach().numpy() for name, each in super().forward(x).items()}

    def spoilt(x):  # NaN once an attack has begun
        return x + 0 / (x[:, 2:, 8:9, 8:9] == 0.5)

    with pytest.raises(InputError, match="from before NMS"):
        sparring.audit(Cut(), tiles.scenes([0.9]), 0.01)
    for before in (lambda x: (x > 0.7) * 0.4 + 0.5 * (x > 0.2), spoilt):
        report = sparring.audit(tiles(before), tiles.scenes([0.9]), 0.01, effort="quick")
        assert statuses(report) == ["inconclusive"]
        assert "inconclusive" in report.headline().partition("AP50")[0]


def test_boxes_without_a_gradient_are_not_robust(tiles):
    class Outside(tiles):
        """Its boxes slide as those of `Tiles` do, by way of Python's numbers."""

        def forward(self, x):
            fields = super().forward(x)
            return fields | {"boxes": torch.tensor(fields["boxes"].tolist())}

    class Detached(tiles):
        def forward(self, x):
            fields = super().forward(x)
            return fields | {"boxes": fields["boxes"].detach()}

    for kind in (Outside, Detached):
        report = sparring.audit(kind(), tiles.scenes([0.9]), 0.07, effort="quick")
        assert statuses(report) != ["robust"]
        assert statuses(report) == ["broken"] or "incomplete-gradients" in codes(report)


def test_any_goal_moves_a_box_whose_score_pulls_the_other_way(tiles):
    class Torn(tiles):
        """The box slides only to the right, which raises its score."""

        def forward(self, x):
            push = F.avg_pool2d(x[:, 2:], 8).flatten(2).mT - 0.5
            fields, still = super().forward(x), super().forward(torch.full_like(x, 0.5))
            slide = 40 * F.softplus(push, 100) * torch.tensor([1, 0, 1, 0])
            return {"boxes": still["boxes"] + slide, "logits": fields["logits"] + 20 * push}

    for goal in ("move", "any"):
        assert statuses(sparring.audit(Torn(), tiles.scenes([0.9]), 0.08, goal=goal)) == ["broken"]


def test_images_of_the_target_class_are_left_out(tiles):
    x, targets = tiles.scenes([0.9, 0.9])
    x[1], targets[1] = x[1, [1, 0, 2]], targets[1] | {"labels": torch.tensor([1])}
    report = sparring.audit(tiles(), (x, targets), 0.5, target=1)
    assert [(row.index, row.status) for row in report.rows] == [(0, "broken")]
    assert "already-the-target" in codes(report)
    assert sparring.audit(tiles(), (x[1:], targets[1:]), 0.5, target=1).samples == 0


def test_a_time_limit_never_passes_a_first_look_for_the_attack(tiles, monkeypatch):
    monkeypatch.setattr("sparring.search.auditor.Auditor.chunk_size", 2)
    run = (tiles(), tiles.scenes([0.5] * 4), 0.04)
    ample = sparring.audit(*run, time_limit=600)
    assert ample.detection == sparring.audit(*run).detection
    assert ample.cost.backward > 4 * 40
    assert "attack-cut-short" not in codes(ample)
    short = sparring.audit(*run, time_limit=1e-3)
    assert "attack-cut-short" in codes(short)
    assert short.headline().startswith("This audit is incomplete")


def test_only_audits_with_one_goal_can_be_gated(tiles, linear):
    run, model = (tiles(), tiles.scenes([0.9]), 0.08), linear()
    moved, vanished = (sparring.audit(*run, goal=g, effort="quick") for g in ("move", "vanish"))
    with pytest.raises(InputError, match="same --goal"):
        sparring.compare([moved, vanished]).worst_drop()
    with pytest.raises(InputError, match="unlike models"):
        sparring.compare([moved, sparring.audit(model, (model.x, model.y), 0.08, effort="quick")])


def test_a_fall_in_precision_is_seen_where_no_image_was_robust(tiles, tmp_path):
    x, _ = tiles.scenes([0.55])
    x[0, 0, 8:16, 24:] = 0.7
    boxes = torch.tensor([[8.0, 8, 16, 16], [24, 8, 32, 16]])
    data = x, [{"boxes": boxes, "labels": torch.tensor([0, 0])}]

    def steady(x):  # its boxes never slide
        return torch.cat([x[:, :2], torch.full_like(x[:, 2:], 0.5)], 1)

    old = sparring.audit(tiles(steady), data, [0.01, 0.1], goal="any")
    comparison = sparring.compare({"old": old, "new": sparring.audit(tiles(), data, 0.1)})
    assert [run.robust for run in comparison.runs] == [[0], [0]]
    before, after = (run.detection.attacked[0].ap50 for run in comparison.runs)
    assert before == old.detection.attacked[1].ap50
    assert comparison.worst_drop() == before - after > 0.2
    assert f"AP50 is {after:.3f} for new" in comparison.headline()
    comparison.save(tmp_path)
    assert sparring.load_report(tmp_path).to_html().count("<th>AP75") == 2


def test_saved_examples_give_the_reports_figures_at_any_batch_size(training, shapes, tmp_path):
    x, targets = shapes(10, 2)
    given = {"eps": 0.2, "effort": "quick"}
    report = sparring.audit(
        training.trained_model, (x, targets), **given, save_examples=True, out=tmp_path
    )
    (attacked,) = report.detection.attacked
    assert statuses(report) == ["broken"] * 10
    assert attacked.ap50 < 0.1 < 0.8 < report.detection.clean.ap50

    examples = torch.stack([torch.tensor(np.load(tmp_path / row.example)) for row in report.rows])
    assert (examples - x).abs().max() <= 0.2 + 1e-6
    again = sparring.predict(
        training.trained_model, (examples, targets), batch_size=3
    ).detection.clean
    assert (again.found, again.false_boxes) == (attacked.found, attacked.false_boxes)
    assert again.ap50 == pytest.approx(attacked.ap50, abs=1e-3)
    assert sparring.load_report(tmp_path).rows == report.rows
    assert report.to_html().count("<img") == 3 * len(report.gallery) > 0


def test_without_labels_its_own_boxes_stand_in(tiles):
    x, _ = tiles.scenes([0.9, 0.1])
    for data in (x, (x, torch.tensor([0, 1]))):
        report = sparring.audit(tiles(), data, 0.1, effort="quick")
        assert (report.detection.objects, report.detection.clean.ap50) == (1, pytest.approx(1))
        assert statuses(report) == ["broken", "robust"]
        assert "no-labels" in codes(report)
    predicted = sparring.predict(tiles(), x)
    assert (predicted.detection.clean.found, predicted.detection.clean.ap50) == (1, None)
    assert "AP50" not in predicted.to_html()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"certify": True}, "--certify is not for a detector"),
        ({"goal": "hide"}, "vanish, relabel"),
        ({"goal": "move", "target": 1}, "relabel and appear"),
        ({"min_score": 30}, "0.001 to 0.999"),
    ],
)
def test_what_cannot_apply_is_refused(tiles, given, words):
    with pytest.raises(InputError, match=words):
        sparring.audit(tiles(), tiles.scenes([0.9]), 0.1, **given)


def test_classifiers_and_detectors_keep_to_their_own(tiles, linear):
    model, (x, targets) = linear(), tiles.scenes([0.9] * 20)
    with pytest.raises(InputError, match="--goal is not for a classifier"):
        sparring.audit(model, (model.x, model.y), 0.1, goal="vanish")
    with pytest.raises(InputError, match="Train `detector`"):
        sparring.train("cnn-small", (x, targets), recipe="natural", classes=["a", "b"])
    with pytest.raises(InputError, match="Pascal VOC, COCO or YOLO"):
        sparring.train("detector", (x, torch.arange(20) % 2), recipe="natural")
    with pytest.raises(InputError, match=r"to sparring\.audit"):
        sparring.attacks.PGD(0.1)(tiles(), x)


def test_detr_gives_the_boxes_of_its_own_post_processing(tmp_path):
    import transformers as hf

    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 6}
    config = hf.DetrConfig(backbone_config=backbone, num_labels=3, init_std=0.3, **sizes)
    network, x = hf.DetrForObjectDetection(config).eval(), torch.rand(1, 3, 32, 48)
    with torch.no_grad():
        (theirs,) = hf.DetrImageProcessor().post_process_object_detection(network(x), 0, [(32, 48)])
    model = sparring.load_model(network, size=(32, 48), mean=0, std=1, device="cpu")
    dense = model(x)[0]
    torch.testing.assert_close(dense[:, :4], theirs["boxes"])
    scores, labels = dense[:, 8:].sigmoid().max(1)
    torch.testing.assert_close((scores, labels), (theirs["scores"], theirs["labels"]))


@pytest.mark.slow
def test_detr_loses_what_it_saw_in_photographs(public_data):
    data = public_data / "photos" / "test.csv"
    given = {"limit": 3, "size": 256, "effort": "quick", "goal": "vanish", "min_score": 0.7}
    report = sparring.audit("hf:facebook/detr-resnet-50", data, 8 / 255, **given)
    clean, (attacked,) = report.detection.clean, report.detection.attacked
    assert attacked.found < clean.found / 2
    assert attacked.sigma_ratio is None
