"""The audit of detectors beside ART's PGD, TOG and DAG, and a patch that hides people."""

import functools
import json
import os
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file

import sparring
from benchmarks import detector_peers as peers
from benchmarks import retinanet
from benchmarks.detectors import BCCD
from benchmarks.shipped import COCO, YOLO
from benchmarks.subjects import CACHE
from sparring.core.model import device_of
from sparring.core.stats import Stats
from sparring.data import Images, open_source
from sparring.options.shared import Aim
from sparring.threats.letterbox import ball_for

STEPS = 100  # of a peer, each a forward and a backward pass
GOAL_STEPS = 40  # as many as a standard audit's. TOG's paper takes 10.
# Seeded samples, as a peer takes ten seconds for one of YOLO's images on one core.
COCO_IMAGES = int(os.environ.get("SPARRING_COCO_IMAGES", 10))
BCCD_IMAGES = int(os.environ.get("SPARRING_BCCD_IMAGES", 36))
_RETINANET = {"Hardened RetinaNet, 4/255": ("hardened", 4 / 255)}
RACES = {f"YOLOv5n, {eps}/255": ("YOLOv5n", eps / 255) for eps in (0.25, 0.5, 1)} | _RETINANET
GOALS = {
    f"{goal}, {title}": (goal, *case)
    for title, case in {"YOLOv5n, 0.5/255": ("YOLOv5n", 0.5 / 255), **_RETINANET}.items()
    for goal in ("vanish", "appear")
}
AREAS = {"20% of each box": 0.2}
PATCH_BUDGET = int(os.environ.get("SPARRING_PATCH_BUDGET", 400))
# Each peer's loss, its step in eps, and its own settings.
BEST = {
    "TOG": ("untargeted", 0.1, {}),
    "DAG": ("dag", 0.1, {"rival": "likeliest"}),
    "vanish": ("vanishing", 0.1, {}),
    "appear": ("fabrication", 0.1, {}),
}


class Subject(NamedTuple):
    model: object
    candidates: object  # as the peers take a detector
    data: object
    given: dict  # to an audit
    images: Images


def _opened(net, split, limit=None):
    model = sparring.load_model(net, size=retinanet.SIZE, classes=retinanet.CLASSES)
    return model, Images.for_model(model, open_source(BCCD, split=split), limit=limit)


def hardened():
    net, file = retinanet.network(), CACHE / "bccd, hardened retinanet.safetensors"
    if not file.exists():
        torch.manual_seed(0)
        head = retinanet.Head(net := retinanet.network(), "cpu")
        batch = (images := _opened(retinanet.network(), "train")[1]).batch(images.indices)
        for name, eps in (("plain", 0), ("hardened", retinanet.EPS)):
            retinanet.train(head, batch.x, batch.y, retinanet.STEPS[name], eps)
        CACHE.mkdir(exist_ok=True)
        save_file(net.state_dict(), file)
    net.load_state_dict(load_file(file))
    return net.eval()


@functools.cache
def subject(name):
    if name == "hardened":
        model, images = _opened(hardened(), "test", BCCD_IMAGES)
        head = retinanet.Head(hardened(), device_of(model)).requires_grad_(False)
        return Subject(
            model, head.candidates, BCCD, {"limit": BCCD_IMAGES, "min_score": 0.3}, images
        )

    model = sparring.load_model(YOLO)

    def candidates(x):
        middle, sides, objectness, classes = model.network.network(x).split([2, 2, 1, 80], 2)
        return torch.cat([middle - sides / 2, middle + sides / 2], 2), objectness, classes

    images = Images.for_model(model, open_source(COCO), limit=COCO_IMAGES)
    return Subject(model, candidates, COCO, {"limit": COCO_IMAGES, "min_score": 0.25}, images)


def by_art(x, y, eps):
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.object_detection import PyTorchObjectDetector

    losses = ("classification", "bbox_regression")
    detector = PyTorchObjectDetector(
        hardened(), x.shape[1:], clip_values=(0, 1), attack_losses=losses, device_type="cpu"
    )
    labels = [own[own[:, 4] >= 0].cpu().numpy() for own in y]
    labels = [{"boxes": own[:, :4], "labels": own[:, 4].astype("int64")} for own in labels]
    attack = ProjectedGradientDescent(
        detector, eps=eps, eps_step=eps / 10, max_iter=STEPS, verbose=False
    )
    return torch.from_numpy(attack.generate(x.cpu().numpy(), labels)).to(x.device)


def by_peer(peer, name, eps):
    """Its scores, by the audit's own judge. They are kept, as the peers do not change."""
    model, candidates, _, given, images = subject(name)
    file = CACHE / f"{peer} {BEST.get(peer, ())[:2]}, {name}, {len(images)}, {eps:.5f}.json"
    if file.exists():
        return json.loads(file.read_text())
    torch.manual_seed(0)
    task = model.task.aimed(Aim(min_score=given["min_score"]))
    ball, stats, device = ball_for(model.preprocessing, "linf", eps), Stats(), device_of(model)
    size = 1 if name == "YOLOv5n" and device.type == "cpu" else 25
    for start in range(0, len(images), size):
        batch = images.batch(images.indices[start : start + size])
        x, y = batch.x.to(device), batch.y.to(device)
        if peer == "ART":
            examples = by_art(x, y, eps)
        else:
            kind, length, settings = BEST[peer]
            with torch.no_grad():
                loss = getattr(peers, kind)(candidates(x), y, **settings)
            free = ball.within_reach(x, x + 1) > x
            steps = STEPS if peer.isupper() else GOAL_STEPS
            examples = peers.climb(candidates, loss, x, free, eps, steps, length)
        with torch.no_grad():
            for own in task.stats(model.judge(ball.project(x, examples)), task.goal(y)):
                stats.add(own)
    scores = task.metrics(stats) | {key: stats[key] for key in ("found", "false_boxes")}
    CACHE.mkdir(exist_ok=True)
    file.write_text(json.dumps(scores))
    return scores


def _audit(name, eps, **settings):
    model, _, data, given, _ = subject(name)
    return sparring.audit(model, data, eps, no_images=True, **given, **settings)


def race_row(title):
    name, eps = RACES[title]
    report = _audit(name, eps, effort="quick")
    row = {"Detector and eps": title, "Images": report.samples}
    row["No attack"] = f"{report.metrics['ap50']:.3f}"
    for peer in ("ART", "TOG", "DAG"):  # ART needs the training code, which an export lacks
        absent = peer == "ART" and name == "YOLOv5n"
        row[peer] = "" if absent else f"{by_peer(peer, name, eps)['ap50']:.3f}"
    row["Sparring"] = f"{report.results[0].metrics['ap50']:.3f}"
    passes = report.cost.forward + report.cost.backward
    return row | {"Its passes an image": f"{passes / report.samples:.0f}"}


def goal_row(title):
    goal, name, eps = GOALS[title]
    scores = _audit(name, eps, goal=goal).detection
    versions = scores.clean.model_dump(), by_peer(goal, name, eps), scores.attacked[0].model_dump()
    cells = (f"{each['found']} found, {each['false_boxes']} false" for each in versions)
    return {"Goal": title, **dict(zip(("No attack", "TOG", "Sparring"), cells, strict=True))}


def patch_row(title):
    """It is trained on every other image, and scored on the rest."""
    content, halves = json.loads((COCO / "instances.json").read_text()), []
    for start in (0, 1):
        images = [
            each | {"file_name": str(COCO.absolute() / "images" / each["file_name"])}
            for each in content["images"][start::2]
        ]
        own = {each["id"] for each in images}
        boxes = [each for each in content["annotations"] if each["image_id"] in own]
        halves.append(CACHE / f"coco50, half {start}.json")
        halves[-1].write_text(json.dumps(content | {"images": images, "annotations": boxes}))
    given = {"on": "person", "budget": PATCH_BUDGET, "out": CACHE / "people", "overwrite": True}
    scores = sparring.patch(YOLO, halves[0], AREAS[title], test_data=halves[1], **given).detection
    versions = {
        "No patch": scores.clean,
        "Random": scores.control[0],
        "Trained": scores.attacked[0],
    }
    return {"Patch": title, "Gradients": f"{PATCH_BUDGET:,}", "People": scores.objects} | {
        name: f"{each.found} found, AP50 {each.ap50:.3f}" for name, each in versions.items()
    }
