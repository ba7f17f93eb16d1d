from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchmetrics.functional import classification as peer

import sparring
from sparring import InputError
from sparring.training.augmenting import AUGMENTATIONS, augmented
from tests.data.masks.drawing import TRUTH, save

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]
LEVELS = torch.tensor([0.2, 0.4, 0.6, 0.8])


class Nearest(nn.Module):
    """Each pixel is of the class whose grey level is nearest."""

    def __init__(self, then=lambda scores: scores, classes=4):
        super().__init__()
        self.then, self.classes = then, classes

    def forward(self, x):
        return self.then(-50 * (x[:, :1] - LEVELS[: self.classes, None, None]).square())


def scenes(count=6, classes=3, noise=0.08):
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(classes, (count, 3, 4), generator=generator)
    y = y.repeat_interleave(4, 1).repeat_interleave(4, 2)
    x = (LEVELS[y] + noise * torch.randn(y.shape, generator=generator)).clamp(0, 1)[:, None]
    y[:, :2, :5] = 255
    return x, y


@pytest.mark.parametrize("ignored", [255, 0])
@pytest.mark.parametrize(("noise", "pooling"), [(0.01, 1), (0.08, 1), (0.08, 4)])
def test_the_metrics_are_those_of_torchmetrics(ignored, noise, pooling):
    """The fourth class is never true, and is answered only where there is much noise."""
    x, y = scenes(noise=noise)
    y, model = y.masked_fill(y == 255, ignored), Nearest(nn.AvgPool2d(pooling))
    answers = F.interpolate(model(x), (12, 16), mode="bilinear").argmax(1)
    report = sparring.predict(model, (x, y), ignore_index=ignored, batch_size=4)
    expected = {
        "pixel_accuracy": peer.multiclass_accuracy(answers, y, 4, "micro", ignore_index=ignored),
        "miou": peer.multiclass_jaccard_index(answers, y, 4, ignore_index=ignored),
    }
    assert report.metrics == pytest.approx({name: float(own) for name, own in expected.items()})


def test_an_image_with_no_labelled_pixel_is_left_out():
    x, y = scenes(noise=0)
    y[2] = 255
    report = sparring.audit(Nearest(), (x, y), 0.01, effort="quick", fail_under=1)
    assert [row.index for row in report.rows] == [0, 1, 3, 4, 5]
    assert report.policy.passed


def test_an_unlabelled_image_with_no_answer_is_not_left_out():
    x = scenes(noise=0)[0].index_fill(0, torch.tensor(2), 0)
    model = Nearest(lambda scores: scores / (scores.std((2, 3), keepdim=True) > 1e-4) * 1.0)
    report = sparring.audit(model, x, 0.01, effort="quick", task="segment")
    assert (report.samples, report.rows[2].status) == (6, "inconclusive")


def test_one_class_for_every_pixel_holds_but_passes_no_gate():
    model = Nearest(lambda scores: scores + 99 * (torch.arange(4) == 0)[:, None, None])
    report = sparring.audit(model, scenes(), 0.01, effort="quick", fail_under=0.5)
    assert (report.clean, report.results[0].broken, report.policy.passed) == (5, 0, False)
    assert "one answer for all" in report.policy.rules[0].message


def one_logit(scores):
    return scores[:, 1:] - scores[:, :1]


@pytest.mark.parametrize(
    "then",
    [
        lambda scores: scores.softmax(1),
        lambda scores: {"aux": -scores, "out": scores},
        lambda scores: (scores, -scores),
        lambda scores: scores.permute(0, 2, 3, 1),
        one_logit,
        lambda scores: one_logit(scores)[:, 0],
        lambda scores: one_logit(scores).squeeze(),
        lambda scores: one_logit(scores).sigmoid(),
        lambda scores: one_logit(scores).sigmoid()[:, 0],
    ],
)
def test_each_form_of_output_gives_the_same_answers(then):
    x, y = scenes(classes=2)
    right = ((x[:, 0] > 0.3) == y).sum() / (y != 255).sum()
    report = sparring.predict(Nearest(then, 2), (x, y))
    assert (report.task, report.metrics["pixel_accuracy"]) == ("segment", pytest.approx(right))


@pytest.mark.parametrize(
    "then", [torch.Tensor.float, torch.Tensor.numpy, lambda masks: {"mask": masks[:, None]}]
)
def test_each_form_of_final_mask_gives_the_same_answers(then):
    report = sparring.predict(Nearest(lambda scores: then(scores.argmax(1)), 3), scenes())
    assert report.metrics == sparring.predict(Nearest(classes=3), scenes()).metrics


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_file_may_give_only_its_mask(tmp_path):
    (x, y), file = scenes(), tmp_path / "mask.onnx"
    torch.onnx.export(Nearest(lambda scores: scores.argmax(1), 3), (x[:1],), file, dynamo=False)
    report = sparring.audit(file, (x, y), 0.001, queries=100)
    assert report.metrics == sparring.predict(Nearest(classes=3), (x, y)).metrics
    assert (report.results[0].robust, report.results[0].inconclusive) == (0, 6)


def test_the_page_shows_masks_though_no_image_breaks():
    report = sparring.audit(Nearest(), scenes(noise=0), [0.01, 0.02], effort="quick")
    assert report.results[1].robust == 6
    assert [(item.eps, len(item.panels)) for item in report.gallery] == [(0.02, 3)] * 2


def test_chunks_add_up_into_one_confusion_matrix(monkeypatch):
    whole, kept = sparring.audit(Nearest(), scenes(), 0.02, effort="quick"), []
    monkeypatch.setattr("sparring.search.auditor.Auditor.chunk_size", 1)
    monkeypatch.setattr(
        "sparring.commands.audit.run.evenly_measured", lambda parts: kept.extend(parts) or parts
    )
    single = sparring.audit(Nearest(), scenes(), 0.02, effort="quick")
    assert [bool(part.counts) for part in kept] == [True] + [False] * 5
    assert (single.samples, single.details) == (6, whole.details)


def test_the_page_names_the_classes_that_turn_and_shows_the_masks(tmp_path):
    x, y = scenes(noise=0)
    x[(y == 1)[:, None]] = 0.48
    names = ["sky", "<b>road", "car", "bus"]
    report = sparring.audit(Nearest(), (x, y), 0.05, classes=names, effort="quick", out=tmp_path)
    task, views = report.presentation, report.views()
    turns, by_class = task.damage(views).lines, task.by_class(views).lines
    assert [line.title.text for line in turns] == ["<b>road as car"]
    assert [cell.text for cell in turns[0].cells.values()] == ["0%", "100%"]
    ious = {line.title.text: [cell.text for cell in line.cells.values()][1:] for line in by_class}
    assert (ious["sky"], ious["<b>road"]) == (["100%"] * 2, ["100%", "0%"])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<b>road" not in page
    assert all(f'alt="{caption}"' in page for caption in ("Truth", "Answer", "Answer under attack"))


def test_with_no_masks_its_own_answers_stand_in():
    x, _ = scenes(noise=0)
    report = sparring.audit(Nearest(), x, [0.05, 0.15], task="segment", effort="quick")
    assert [each.robust for each in report.results] == [6, 0]
    assert "no-labels" in [warning.code for warning in report.warnings]


def test_an_ignored_class_is_left_out_of_the_answers_that_stand_in():
    x, _ = scenes(noise=0)
    report = sparring.audit(Nearest(), x, 0.01, task="segment", effort="quick", ignore_index=0)
    assert [name for name in report.details.clean if "iou" in name] == ["iou/1", "iou/2"]


def test_predict_writes_masks_of_the_stored_size_that_read_back(tmp_path):
    data, truth = tmp_path / "data", TRUTH[:2].repeat(2, 1).repeat(2, 2)
    for name, mask in zip(("first one", "second"), truth, strict=True):
        save(data / f"images/{name}.png", np.uint8([51, 102, 153])[mask])
    given = {"task": "segment", "channels": 1}
    sparring.predict(Nearest(), data, out=tmp_path / "run", save_pictures=True, **given)
    (tmp_path / "run/examples/masks").rename(data / "masks")
    assert (np.asarray(Image.open(data / "masks/first one.png")) == truth[0]).all()
    assert sparring.predict(Nearest(), data).metrics == {"pixel_accuracy": 1, "miou": 1}
    sparring.predict(Nearest(), data, size=(12, 16)).save(tmp_path / "small")
    assert Image.open(tmp_path / "small/examples/masks/second.png").size == (32, 24)


def test_labels_that_count_from_1_are_noticed():
    x, y = scenes(count=12, noise=0.01)
    shifted = (x, (y + 1) % 256)
    with pytest.raises(InputError, match="Give --label-shift -1"):
        sparring.predict(Nearest(), shifted)
    assert sparring.predict(Nearest(), shifted, label_shift=-1).metrics["miou"] == 1


@pytest.mark.parametrize("name", sorted(set(AUGMENTATIONS) - {"light"}))
def test_a_mask_moves_with_its_image(name):
    y = scenes()[1].clamp_max(2).repeat_interleave(4, 1).repeat_interleave(4, 2)
    x, moved, _ = augmented(LEVELS[y][:, None], y, torch.arange(len(y)), [name])
    seen = moved != 255
    agree = Nearest()(x).argmax(1) == moved
    assert agree[seen].float().mean() > 0.95 > (moved == y).float().mean()
    assert seen.float().mean() > 0.7


@pytest.mark.parametrize("recipe", ["pgd", "fast", "trades"])
def test_each_recipe_resumes_to_the_same_weights(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sparring.commands.train.run.audit", partial(sparring.audit, effort="quick")
    )

    def train(out, **more):
        given = {"steps": 6, "test_data": scenes(1), "checkpoint_every": 1, "out": tmp_path / out}
        return sparring.train("segmenter", scenes(20), 0.01, recipe=recipe, **given, **more)

    def interrupt(title, done, total):
        if title == "Training" and done >= 4:
            raise KeyboardInterrupt

    whole = train("whole")
    with pytest.raises(KeyboardInterrupt):
        train("cut", progress=interrupt)
    resumed = train("cut", resume=True)
    assert resumed.resumed_from_step >= 3
    assert whole.before.model.sha256 != resumed.audit.model.sha256 == whole.audit.model.sha256
