import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import sparring
from sparring import InputError
from sparring.commands import input_checks
from sparring.core.preprocessing import Classes
from sparring.data.labels.options import Numbering
from sparring.data.labels.parsing import labels_from_text
from sparring.data.labels.to_classes import match_labels

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

NET = """
from torch import nn
def build():
    return nn.Sequential(nn.AdaptiveAvgPool2d((12, 1)), nn.Flatten())
"""


class Rows(nn.Module):
    """Its class is the image's bright row, after `extra` classes that never win."""

    def __init__(self, extra=0):
        super().__init__()
        self.extra = extra

    def forward(self, x):
        return nn.functional.pad(10 * x.mean((1, 3)), (self.extra, 0))


def rows(classes, count=12):
    return torch.eye(count)[list(classes)][:, None, :, None].expand(-1, 1, -1, count) * 0.8


def save_folders(root, names, classes):
    for number, (image, own) in enumerate(zip(rows(classes), classes, strict=True)):
        (root / names[own]).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray((image[0] * 255).byte().numpy())
        picture.save(root / names[own] / f"{number}.png")


def mend_in(message):
    return re.search(r"[Gg]ive (--.*)\.$", message.strip())[1].split()


@pytest.mark.parametrize(
    ("names", "classes", "flag"),
    [
        ([str(n + 1) for n in range(12)], [*range(11)] * 2, "--label-shift -1"),
        ([str(n + 1) for n in range(12)], [*range(12)], "--label-shift -1"),
        (sorted(map(str, range(12))), [*range(12)] * 2, "--class-order sorted"),
        # Classes 0 and 1 are the same in both orders, and so the model is far above chance.
        (sorted(map(str, range(12))), [0, 1] * 30 + [*range(12)], "--class-order sorted"),
        ([f"kind{n}" for n in range(12)], [*range(12)] * 2, "--class-order natural"),
    ],
)
def test_misread_labels_stop_the_run_with_the_flag_that_mends_them(
    command, tmp_path, names, classes, flag
):
    (tmp_path / "net.py").write_text(NET)
    save_folders(tmp_path / "data", names, classes)
    words = ("audit", "net.py:build", "data", "--eps", 0.01, "--effort", "quick", "--out", "run")
    refused = command(*words)
    assert refused.status == 2
    assert mend_in(refused.err) == flag.split()
    assert not (tmp_path / "run" / "report.json").exists()
    assert command(*words, *flag.split(), "--fail-under", 1).status == 0


@pytest.mark.parametrize(
    "run",
    [
        lambda *given, **flags: sparring.predict(*given, **flags).clean,
        lambda *given, **flags: sparring.audit(*given, 0.01, effort="quick", **flags).clean,
        lambda *given, **flags: (
            sparring.federate_audit(*given, clients="iid:2", workers=1, **flags).pooled.clean
        ),
    ],
)
def test_a_background_class_is_noticed_by_each_command(run):
    classes = [*range(12)] * 2
    data = rows(classes), torch.tensor(classes)
    with pytest.raises(InputError, match=r"0 of 24 right .* 24 when .* Give --label-shift 1\."):
        run(Rows(extra=1), data)
    assert run(Rows(extra=1), data, label_shift=1) == 24


def test_a_wrong_shift_is_refused_too():
    classes = [*range(1, 11)] * 2
    with pytest.raises(InputError, match="Drop --label-shift"):
        sparring.predict(Rows(), (rows(classes), torch.tensor(classes)), label_shift=1)


def test_a_detector_that_counts_from_one_is_noticed():
    class Tiles(Rows):
        def forward(self, x):
            boxes = torch.tensor([2.0, 2, 10, 10]).expand(len(x), 1, 4)
            return {"boxes": boxes, "logits": super().forward(x)[:, None] - 4}

    classes = [*range(12)]
    box = torch.tensor([[2.0, 2, 10, 10]])
    data = rows(classes), [{"boxes": box, "labels": torch.tensor([own])} for own in classes]
    with pytest.raises(InputError, match="Give --label-shift 1"):
        sparring.predict(Tiles(extra=1), data)
    assert sparring.predict(Tiles(extra=1), data, label_shift=1).detection.clean.ap50 == 1


def test_a_model_with_one_answer_for_all_is_only_wrong():
    assert sparring.predict(Rows(), (rows([3] * 30), torch.full((30,), 4))).clean == 0


def test_untrained_models_are_not_taken_for_shifted_ones():
    x, y = torch.rand(40, 1, 4, 4), torch.randint(1, 3, (40,))
    for _ in range(20):
        network = nn.Sequential(nn.Flatten(), nn.Linear(16, 4))
        assert sparring.predict(network, (x, y)).samples == 40


@given(st.sets(st.text("ab012", min_size=1, max_size=3), min_size=2, max_size=14))
def test_sorted_order_is_that_of_imagefolder(names):
    labels, classes = labels_from_text(list(names)), Classes.numbered(len(names))
    outputs = match_labels(labels, classes, "data", Numbering(order="sorted")).outputs
    assert [outputs[code] for code in labels.codes] == [sorted(names).index(n) for n in names]


@pytest.mark.parametrize("run", [sparring.predict, lambda *a, **k: sparring.audit(*a, 0.01, **k)])
def test_outputs_are_class_scores_only_where_something_shows_it(run):
    x = rows(range(4))
    with pytest.raises(InputError, match="--task classify"):
        run(Rows(), x)
    assert run(Rows(), x, task="classify").samples == 4
    assert run(Rows(), x, classes=list("abcdefghijkl")).samples == 4
    for last in (nn.Softmax(1), nn.LogSoftmax(1)):
        assert run(nn.Sequential(Rows(), last), x).samples == 4


def test_a_task_that_the_output_contradicts_is_refused():
    with pytest.raises(InputError, match="for --task detect it must return"):
        sparring.predict(Rows(), rows([0]), task="detect")


class Stripes(nn.Module):
    """Like a timm module whose configuration says 32 pixels. It knows stripes of one width."""

    pretrained_cfg = {"input_size": (1, 32, 32), "crop_pct": 1.0, "mean": (0,), "std": (1,)}  # noqa: RUF012

    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        contrast = (x[..., self.step :] - x[..., : -self.step]).abs().mean((1, 2, 3))
        return torch.stack([0.45 - contrast, contrast - 0.45], 1) * 10


@pytest.mark.parametrize(("step", "size"), [(1, 8), (4, 32)])
def test_the_size_is_the_one_that_the_answers_bear_out(step, size):
    y = torch.arange(20) % 2
    x = y[:, None, None, None] * (torch.arange(8) % 2).float().expand(1, 1, 8, 8)
    report = sparring.predict(Stripes(step), (x, y))
    assert (report.model.size, report.clean) == ((size, size), 20)


def test_with_no_labels_to_tell_the_size_by_it_is_asked_for():
    x = np.zeros((4, 1, 8, 8), "uint8")
    with pytest.raises(InputError, match="--size 8x8 or --size 32x32"):
        sparring.predict(Stripes(1), x, task="classify")
    assert sparring.predict(Stripes(1), x, task="classify", size=8).model.size == (8, 8)


def test_names_in_an_order_that_no_rule_gives_stop_the_run_until_the_model_has_its_own():
    names, classes = [*"abcdlkjihgfe"], [*range(12)] * 3
    data = rows(classes), np.array(names)[classes]
    with pytest.raises(InputError, match=r"12 of 36 right .* 36 in another.*--classes"):
        sparring.predict(Rows(), data)
    assert sparring.predict(Rows(), data, classes=names).metrics == {"accuracy": 1}
    guesses = rows(np.random.default_rng(0).permutation(classes)), data[1]
    assert sparring.predict(Rows(), guesses).metrics["accuracy"] < 0.3


@pytest.mark.parametrize("order", [[1, 0, 3, 2, *range(4, 12)], [*range(12)][::-1]])
def test_numbers_in_another_order_than_the_outputs_give_no_figure(order):
    classes = [*range(12)] * 3
    with pytest.raises(InputError, match=r"order that was given, and 36 in another.*indices"):
        sparring.predict(Rows(), (rows(classes), np.array(order)[classes]))


def test_the_search_for_another_order_takes_no_room_for_classes_that_do_not_occur():
    swapped = [input_checks.Answer(7, 10**6), input_checks.Answer(10**6, 7)] * 4
    assert all(label == answer for label, answer in input_checks._reordered(swapped))
