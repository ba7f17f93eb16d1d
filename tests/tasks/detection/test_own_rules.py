"""A detector is fed, decoded and scored as its own library and the benchmarks' kits do it."""

import hashlib
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import sparring
from benchmarks.detectors import by_pycocotools, by_sparring
from sparring.boxes.geometry import clipped, iou
from sparring.core.dense import CROWD, DIFFICULT, Dense, packed
from sparring.core.padding import padding_of, unpadded_sizes
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data import Images, open_source
from sparring.data.images import stored_sizes
from sparring.data.resizing import fit
from sparring.data.training_pool import Pool
from sparring.loading import load_model
from sparring.tasks.detection.decoding import decoded
from sparring.tasks.detection.matching import matched
from sparring.tasks.detection.task import Detection

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


def tiny(family):
    if family == "Yolos":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        sizes |= {"intermediate_size": 8, "image_size": (32, 32), "num_detection_tokens": 9}
        config = transformers.YolosConfig(num_labels=3, initializer_range=0.3, **sizes)
        return transformers.YolosForObjectDetection(config).eval()
    backbone = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8] * 3,
        depths=[1] * 3,
        layer_type="basic",
        out_indices=[1, 2, 3],
    )
    given = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_labels": 3}
    given |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_queries": 40, "init_std": 0.3}
    if family == "RTDetr":
        del given["init_std"]
        given |= {"encoder_in_channels": [8] * 3, "decoder_in_channels": [32] * 3}
        given |= {"encoder_hidden_dim": 32, "feat_strides": [4, 8, 16], "num_queries": 7}
        given |= {"initializer_range": 0.3}
    config = getattr(transformers, f"{family}Config")(backbone_config=backbone, **given)
    return getattr(transformers, f"{family}ForObjectDetection")(config).eval()


def noise(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


def assert_same_boxes(ours, theirs, size):
    order = theirs["scores"].argsort(descending=True)
    assert ours.labels.tolist() == theirs["labels"][order].tolist()
    torch.testing.assert_close(ours.scores, theirs["scores"][order], atol=1e-4, rtol=0)
    # Scores can tie, so each box is looked for among them all.
    gaps = torch.cdist(clipped(ours.boxes, size), clipped(theirs["boxes"], size), p=torch.inf)
    assert gaps.amin(1).max() < 0.05


@pytest.mark.parametrize(
    ("family", "count"),
    [("Detr", 40), ("ConditionalDetr", 100), ("DeformableDetr", 100), ("RTDetr", 7), ("Yolos", 9)],
)
@torch.no_grad()
def test_each_family_is_decoded_as_by_its_processor(family, count):
    network, x = tiny(family), torch.rand(1, 3, 32, 48)
    processor = getattr(transformers, f"{family}ImageProcessor")()
    (theirs,) = processor.post_process_object_detection(network(x), 0, [(32, 48)])
    model = load_model(network, size=(32, 48), mean=[0], std=[1])
    (ours,) = decoded(model(x), model.dense, (32, 48))
    assert len(ours.scores) == count
    assert_same_boxes(ours, theirs, (32, 48))


@pytest.mark.parametrize(
    "size",
    [
        {"shortest_edge": 40, "longest_edge": 70},
        {"max_height": 60, "max_width": 60},
        {"height": 40, "width": 48},
    ],
)
@torch.no_grad()
def test_images_of_mixed_proportions_get_their_processors_boxes(tmp_path, size):
    network, processor = tiny("Detr"), transformers.DetrImageProcessor(size=size)
    network.save_pretrained(tmp_path / "net"), processor.save_pretrained(tmp_path / "net")
    # The processor resizes with torchvision, whose pixels differ slightly from Pillow's.
    shapes = [(40, 60), (40, 60), (50, 40), (28, 70), (40, 40)]
    shapes = {"max_height": [(40, 60), (40, 60), (60, 45)], "height": [(40, 48)]}.get(
        next(iter(size)), shapes
    )
    (tmp_path / "photos").mkdir()
    for number, shape in enumerate(shapes):
        Image.fromarray(noise(*shape)).save(tmp_path / "photos" / f"{number}.png")
    source = open_source(tmp_path / "photos")
    model = load_model(
        f"hf:{tmp_path / 'net'}",
        device="cpu",
        data_shape=source.shape,
        data_sizes=partial(stored_sizes, source),
    )
    x = Images(source, model.preprocessing, model.classes).batch(range(len(shapes))).x
    for shape, ours in zip(shapes, decoded(model(x), model.dense, x.shape[2:]), strict=True):
        output = network(**processor(Image.fromarray(noise(*shape)), return_tensors="pt"))
        (theirs,) = processor.post_process_object_detection(output, 0, [shape])
        assert_same_boxes(ours, theirs, shape)


@given(st.integers(20, 900), st.integers(20, 900))
def test_an_image_gets_the_size_that_transformers_gives_it(height, width):
    shape = Preprocessing(3, (70, 70), 40, fit="letterbox", cuts_padding=True)
    x = torch.tensor(fit(np.zeros((3, height, width), np.uint8), shape))[None] / 255
    theirs = transformers.image_transforms.get_size_with_aspect_ratio((height, width), 40, 70)
    (ours,) = unpadded_sizes(x, shape)
    assert ours == pytest.approx(theirs, abs=max(theirs) >= 69)  # they can round 70 down


class OneQuery(nn.Module):
    """Its two classes are both confident, and the brightness decides between them at 0.5."""

    def forward(self, x):
        lead = 4 * (x.mean((1, 2, 3)) - 0.5)
        logits = torch.stack([2 + lead, 2 - lead], 1)[:, None]
        boxes = x.new_tensor([0, 0, 8, 8]).expand(len(x), 1, 4)
        return {"boxes": boxes, "logits": logits, "distinct": True, "exclusive": True}


@pytest.mark.parametrize("goal", ["any", "relabel"])
def test_an_object_is_lost_once_another_class_leads(goal):
    x = torch.full((1, 1, 8, 8), 0.55)
    y = [{"boxes": torch.tensor([[0.0, 0, 8, 8]]), "labels": torch.tensor([0])}]
    report = sparring.audit(OneQuery(), (x, y), eps=[0.04, 0.06], goal=goal, effort="quick")
    assert [result.broken for result in report.results] == [0, 1]
    assert [scores.relabelled for scores in report.detection.attacked] == [0, 1]


def test_the_attack_raises_a_rival_only_where_that_hides_the_object():
    logits = torch.tensor([[[2.0, 1.5]]], requires_grad=True)
    truth = torch.tensor([[[0.0, 0, 8, 8, 0, 0]]])
    dense = packed({"boxes": truth[..., :4], "logits": logits})

    def slope(aim, exclusive):
        goal = Detection("ab", Dense(exclusive=exclusive), (8, 8), aim).goal(truth)
        left = -goal.aimed(torch.tensor([1])).margin(dense).sum()  # aim 0 is a false box
        return float(torch.autograd.grad(left, logits, retain_graph=True)[0][0, 0, 1])

    assert slope("any", True) < slope("any", False) == 0 < slope("vanish", True)


def test_faint_boxes_count_for_precision_as_in_pycocotools():
    corners = 10 * torch.arange(30.0)[:, None].expand(30, 2)
    boxes, scores = torch.cat([corners, corners + 8], 1), 10 ** -torch.linspace(0.1, 6, 30)
    dense = packed({"boxes": boxes[None], "scores": scores[None, :, None]})
    truth = [torch.cat([boxes[::2], torch.zeros(15, 2)], 1).numpy()]
    ours = by_sparring(truth, [decoded(dense, Dense(), (300, 300))[0].as_table().numpy()])
    whole = torch.cat([boxes, torch.zeros(30, 1), scores[:, None]], 1).numpy()
    assert (ours["ap"], ours["ap50"], ours["ap75"]) == pytest.approx(by_pycocotools(truth, [whole]))


def test_no_box_is_lost_behind_the_copies_of_another_and_faint_ones_do_not_vote():
    boxes = torch.tensor([[0.0, 0, 10, 10]] * 1500 + [[0, 0, 10, 11], [20, 20, 30, 30]])[None]
    scores = torch.tensor([0.9] * 1500 + [0.005, 0.4])[None, :, None]
    spread = torch.zeros_like(boxes).index_fill(1, torch.tensor(1500), -9)
    dense = packed({"boxes": boxes, "scores": scores, "log_variance": spread})
    (found,) = decoded(dense, Dense(variances=True), (40, 40))
    assert found.boxes.tolist() == [[0, 0, 10, 10], [20, 20, 30, 30]]


def by_the_voc_rule(truths, answers, least):
    """For one class, with the precision read at COCO's 101 recalls."""
    ranked = sorted((-row[5], image, row[:4]) for image, t in enumerate(answers) for row in t)
    taken, hits = set(), []
    for _, image, box in ranked:
        fits = iou(torch.tensor(box)[None], torch.tensor(truths[image][:, :4])).tolist()
        best = int(np.argmax(fits))
        if fits[best] >= least and truths[image][best, 5]:
            continue
        hits.append(fits[best] >= least and (image, best) not in taken)
        taken |= {(image, best)} if hits[-1] else set()
    right = np.cumsum(hits)
    recall = right / sum((truth[:, 5] == 0).sum() for truth in truths)
    precision = right / np.arange(1, len(hits) + 1)
    return np.mean([precision[recall >= at].max(initial=0) for at in np.linspace(0, 1, 101)])


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_difficult_objects_are_as_in_the_voc_kit(seed):
    draws = np.random.default_rng(seed)
    boxes = np.array([[0, 0, 20, 20], [3, 0, 23, 20], [50, 0, 70, 20], [0, 50, 60, 110]])
    truth = np.c_[boxes, np.zeros(4), [0, DIFFICULT, 0, DIFFICULT]].astype(np.float32)
    near = np.r_[boxes, boxes, [[5, 55, 15, 65]]]  # the last lies within a difficult one
    answers = [
        np.c_[near + draws.normal(0, 1.5, (9, 4)), np.zeros(9), draws.random(9)].astype(np.float32)
        for _ in range(3)
    ]
    theirs = [by_the_voc_rule([truth] * 3, answers, at) for at in np.linspace(0.5, 0.95, 10)]
    ours = by_sparring([truth] * 3, answers)
    assert (ours["ap"], ours["ap50"], ours["ap75"]) == pytest.approx(
        (np.mean(theirs), theirs[0], theirs[5])
    )


@pytest.mark.parametrize(("kind", "false"), [(CROWD, False), (DIFFICULT, True)])
def test_only_a_crowd_excuses_a_small_box_within_it(kind, false):
    boxes = torch.tensor([[[0.0, 0, 60, 60], [5, 5, 15, 15]]])
    dense = packed({"boxes": boxes, "scores": torch.tensor([[[0.9], [0.8]]])})
    (found,) = decoded(dense, Dense(), (60, 60))
    truth = torch.tensor([[0.0, 0, 60, 60, 0, kind]])
    assert matched(found, truth, 0.3).false.tolist() == [False, false]


@pytest.fixture
def wide(tmp_path):
    """A 32 x 64 picture with one object, which fills a tile once it is letterboxed to 32 x 32."""
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[..., 2], pixels[16:32, 16:32, 0] = 128, 200
    Image.fromarray(pixels).save(tmp_path / "a.png")
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 0, "name": "0"}, {"id": 1, "name": "1"}],
        "annotations": [{"image_id": 1, "category_id": 0, "bbox": [16, 16, 16, 16]}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    return tmp_path / "boxes.json"


def test_letterboxed_boxes_map_both_ways(tiles, wide):
    report = sparring.predict(tiles(), wide, size=32, fit="letterbox")
    (box,) = report.boxes
    assert (box.left, box.top, box.right, box.bottom) == pytest.approx((16, 16, 32, 32), abs=0.2)
    assert (report.detection.clean.ap90, report.model.fit) == (pytest.approx(1), "letterbox")


@pytest.mark.parametrize(("fit", "said"), [(None, True), ("stretch", False)])
def test_stretching_that_nobody_asked_for_is_reported(tiles, wide, fit, said):
    for size, differs in ((32, True), ((16, 32), False)):
        report = sparring.predict(tiles(), wide, size=size, fit=fit)
        assert report.model.fit == "stretch"
        assert ("stretched" in [each.code for each in report.warnings]) == (said and differs)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.4), ("l2", 4.0), ("l1", 30.0), ("l0", 40)])
def test_no_attack_touches_the_padding(tiles, wide, tmp_path, norm, eps):
    run = tmp_path / "run"
    given = {"size": 32, "fit": "letterbox", "effort": "quick", "norm": norm, "out": run}
    report = sparring.audit(tiles(), wide, eps, save_examples=True, **given)
    assert report.results[0].broken == 1
    example = np.load(run / report.rows[0].example)
    assert np.allclose(np.r_[example[:, :8], example[:, 24:]], 114 / 255, rtol=0, atol=1e-6)


def test_detr_is_attacked_on_the_image_alone(tmp_path):
    tiny("Detr").save_pretrained(tmp_path / "net")
    transformers.DetrImageProcessor().save_pretrained(tmp_path / "net")
    x, run = torch.tensor(noise(16, 32)).permute(2, 0, 1)[None] / 255, tmp_path / "run"
    given = {"size": 32, "effort": "quick", "device": "cpu", "save_examples": True, "out": run}
    report = sparring.audit(f"hf:{tmp_path / 'net'}", x, 0.3, no_labels=True, **given)
    example = torch.tensor(np.load(run / report.rows[0].example))
    assert 0 < (example[:, :16] - x).abs().max() <= 0.3001
    assert (example[:, 16:] * 255).round().flatten(1).unique(dim=1).T.tolist() == [[117, 109, 123]]


def test_a_patch_is_not_laid_on_padding(tiles, wide):
    seen = []
    model = tiles(lambda x: seen.append(x.detach().clone()) or x)
    given = {"size": 32, "fit": "letterbox", "test_data": wide, "budget": 4, "no_images": True}
    sparring.patch(model, wide, area=0.1, **given)
    patched = torch.cat(seen[-25:])  # those of the map, which tries every place
    assert len(patched.unique(dim=0)) == 25
    assert torch.cat([patched[:, :, :8], patched[:, :, 24:]]).eq(114 / 255).all()


@given(st.integers(1, 60), st.integers(1, 60), st.booleans(), st.sampled_from([1, 3]))
def test_the_padding_is_found_again(height, width, cuts, channels):
    shape = Preprocessing(channels, (24, 32), fit="letterbox", cuts_padding=cuts)
    x = torch.tensor(fit(np.zeros((1, height, width), np.uint8), shape))[None] / 255
    assert torch.equal(padding_of(x, shape), x[:, :1] > 0)


def test_stored_hashes_and_recipes_know_one_kind_of_ignored_box(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    edges = "<xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax>"
    thing = f"<object><name>0</name><difficult>1</difficult><bndbox>{edges}</bndbox></object>"
    (tmp_path / "a.xml").write_text(f"<annotation>{thing}</annotation>")
    source = open_source(tmp_path)
    images = Images(source, Preprocessing(1, (8, 8)), Classes.numbered(1))
    first, pool = torch.tensor([0]), Pool(images, lambda *_: None)
    assert [pool.take(first, keys)[1][0, 0, 5] for keys in (None, first)] == [DIFFICULT, 1]
    content, label = (tmp_path / "a.png").read_bytes(), np.float32([0, 0, 4, 4, 0, 1]).tobytes()
    stored = hashlib.sha256(f"0,{label.hex()},{len(content)},".encode() + content)
    assert images.fingerprint() == stored.hexdigest()


@pytest.mark.slow
def test_a_detectors_progress_of_format_1_resumes(tmp_path, monkeypatch):
    """One of its two images is done. Each has a difficult object, and other proportions."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "progress_format_1", tmp_path / "in"))
    given = {"size": 640, "effort": "quick", "device": "cpu", "no_images": True, "out": "run"}
    report = sparring.audit("net.py:Quarters", "voc", 0.15, resume=True, **given)
    assert [row.status for row in report.rows] == ["broken", "robust"]
    assert (report.detection.objects, report.detection.clean.ap) == (2, pytest.approx(1))


@pytest.mark.slow
@torch.no_grad()
def test_an_exported_rt_detr_gives_its_processors_boxes(tmp_path):
    network, x = tiny("RTDetr"), torch.rand(3, 3, 32, 48)
    processor = transformers.RTDetrImageProcessor()
    wanted = processor.post_process_object_detection(network(x), 0, [(32, 48)] * 3)
    model = load_model(sparring.export(network, tmp_path / "a.onnx", size=(32, 48), mean=0, std=1))
    assert model.notes == ()
    for output in (model(x), model.judge(x)):
        for ours, theirs in zip(decoded(output, model.dense, (32, 48)), wanted, strict=True):
            assert_same_boxes(ours, theirs, (32, 48))
