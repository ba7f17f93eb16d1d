"""The built-in detector on BCCD."""

import contextlib
import functools
import io
import statistics

import torch

import sparring
from benchmarks.subjects import CACHE, PUBLIC
from sparring.core.stats import Stats
from sparring.data import Images, open_source
from sparring.tasks.detection.decoding import decoded
from sparring.tasks.detection.precision import average_precision, precision_stats

BCCD = PUBLIC / "bccd"
SEEDS = (0, 1, 2)
# Whether it learns variances, and how its candidates are suppressed.
VARIANTS = {
    "Smooth L1": (False, {}),
    "KL": (True, {"vote": False}),
    "KL, voting": (True, {}),
    "KL, voting, soft-NMS": (True, {"method": "gaussian"}),
}


@functools.cache
def trained(variance, seed):
    folder = CACHE / f"bccd, natural, {'kl' if variance else 'smooth l1'}, {seed}"
    model = "detector" if variance else "detector:variance=false"
    sparring.train(model, BCCD, recipe="natural", seed=seed, test_limit=72, out=folder, resume=True)
    return folder


@functools.cache
def _tables(variance, seed, **how):
    """Each test image's labelled boxes, and its detections."""
    model = sparring.load_model(trained(variance, seed), device="cpu")
    images = Images(open_source(BCCD), model.preprocessing, model.classes)
    batch = images.batch(images.indices)
    with torch.no_grad():
        dense = torch.cat([model(x) for x in batch.x.split(8)])
    boxes = decoded(dense, model.dense, model.preprocessing.size, **how)
    return [y[y[:, 4] >= 0].numpy() for y in batch.y], [each.as_table().numpy() for each in boxes]


def by_sparring(truths, detections):
    """From each image's tables, by way of its stats."""
    pairs = (map(torch.as_tensor, pair) for pair in zip(truths, detections, strict=True))
    return average_precision(sum((precision_stats(*pair) for pair in pairs), Stats()))


def by_pycocotools(truths, detections, figures=slice(3)):
    """Of its twelve figures, AP, AP50 and AP75, by the reference's own way of loading results."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def entries(tables, last):
        for image, table in enumerate(tables):
            for left, top, right, bottom, label, value in table.tolist():
                width, height = right - left, bottom - top
                box = {"bbox": [left, top, width, height], "area": width * height}
                yield box | {"image_id": image, "category_id": int(label), last: value}

    labels = [each | {"id": number} for number, each in enumerate(entries(truths, "iscrowd"), 1)]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": image} for image in range(len(truths))],
            "categories": [{"id": each} for each in {each["category_id"] for each in labels}],
            "annotations": labels,
        }
        coco.createIndex()
        scoring = COCOeval(coco, coco.loadRes(list(entries(detections, "score"))), "bbox")
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return scoring.stats[figures].tolist()


def variant_row(name):
    variance, how = VARIANTS[name]
    runs = [by_sparring(*_tables(variance, seed, **how)) for seed in SEEDS]
    row = {"Detector": name}
    for metric in ("ap50", "ap", "ap75", "ap90"):
        values = [run[metric] for run in runs]
        row[metric.upper()] = f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"
    return row
