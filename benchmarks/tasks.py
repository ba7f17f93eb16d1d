"""Multi-label, regression and embeddings: the audit beside PGD, and hardening with `fare`."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

import sparring
from benchmarks.subjects import CACHE, PUBLIC

STEPS, RESTARTS = 100, 5
TOLERANCE, THRESHOLD = 8.0, 0.8
# Each row's kind of labels, recipe, and eps in levels of 255.
CASES = {
    "Labels": ("labels", "natural", 1),
    "Labels, hardened": ("labels", "pgd", 4),
    "One value": ("value", "natural", 16),
    "Three values": ("values", "natural", 2),
    "Three values, hardened": ("values", "pgd", 4),
    "Retrieval": ("faces", "natural", 3),
    "Retrieval, hardened": ("faces", "pgd", 8),
    "Drift": ("drift", "natural", 5),
}
ENCODER = "timm:resnet18.a1_in1k"
FARE = ("As published", "After fare")


@functools.cache
def scenes(split):
    """CamVid at 32 x 24, and the share of each image that each class has, in percent."""
    files = sorted((PUBLIC / "camvid" / "images" / split).iterdir())
    x = np.stack([Image.open(file).resize((32, 24)) for file in files])
    masks = (next((PUBLIC / "camvid" / "masks" / split).glob(f"{file.stem}.*")) for file in files)
    counts = [np.bincount(np.array(Image.open(m)).ravel(), minlength=256) for m in masks]
    shares = torch.tensor(np.stack([100 * each[:11] / each.sum() for each in counts])).float()
    return torch.tensor(x).permute(0, 3, 1, 2) / 255, shares


@functools.cache
def faces(split, size=(23, 28)):
    """Twenty people to train on, and twenty others to test on."""
    files = sorted((PUBLIC / "faces").glob("s*/*.png"))
    files = files[:200] if split == "train" else files[200:]
    x = np.stack([Image.open(file).resize(size) for file in files])
    return torch.tensor(x)[:, None] / 255, torch.arange(200) // 10


def data(kind, split):
    """The images and labels, and the options that name their task."""
    if kind in ("faces", "drift"):
        return faces(split), {"task": "embed"}
    x, shares = scenes(split)
    if kind == "labels":
        return (x, (shares > 1).float()), {"task": "multilabel"}
    columns = [3] if kind == "value" else [0, 1, 3]  # sky, building and road
    return (x, shares[:, columns]), {"task": "regress", "tolerance": TOLERANCE}


def trained(kind, recipe, eps):
    kind = kind.replace("drift", "faces")
    folder = CACHE / f"tasks, {kind}, {recipe}"
    if not (folder / "model.json").exists():
        (training, options), (test, _) = data(kind, "train"), data(kind, "test")
        options |= {"eps": eps, "attack_steps": 2} if recipe == "pgd" else {}
        options |= {"recipe": recipe, "steps": 300, "batch_size": 32, "test_limit": 8}
        sparring.train("cnn-small", training, test_data=test, out=folder, resume=True, **options)
    return sparring.load_model(folder).requires_grad_(False)


def natural_loss(kind, clean, y):
    """From outputs to each image's loss, and to whether it has fallen."""
    if kind == "labels":
        right = (clean > 0) == y
        return lambda out: (
            (F.binary_cross_entropy_with_logits(out, y, reduction="none") * right).sum(1),
            (((out > 0) != y) & right).any(1),
        )
    if kind in ("value", "values"):
        return lambda out: ((out - y).square().mean(1), ((out - y).abs() > TOLERANCE).any(1))

    def on_sphere(out):
        cosines = F.normalize(out) @ F.normalize(clean).T
        if kind == "drift":
            return -cosines.diagonal(), cosines.diagonal() < THRESHOLD
        cosines, is_own = cosines - 4 * torch.eye(len(y)).to(out), y[:, None] == y
        lead = cosines.masked_fill(is_own, -9).amax(1) - cosines.masked_fill(~is_own, -9).amax(1)
        return lead, lead > 0

    return on_sphere


def by_pgd(model, x, y, kind, eps):
    """Which images stand at every step, and each one's highest loss."""
    device = next(model.parameters()).device
    x, y, generator = x.to(device), y.to(device), torch.Generator(device).manual_seed(0)
    measure = natural_loss(kind, model(x), y)
    highest, fallen = measure(model(x))
    for _ in range(RESTARTS):
        point = x + eps * (2 * torch.rand(x.shape, generator=generator, device=device) - 1)
        for step in range(STEPS):
            point = point.clamp(x - eps, x + eps).clamp(0, 1).detach().requires_grad_()
            loss, fell = measure(model(point))
            highest, fallen = highest.maximum(loss.detach()), fallen | fell
            length = eps / 2 * (1 - step / STEPS)
            point = point + length * torch.autograd.grad(loss.sum(), point)[0].sign()
    return ~fallen, highest


def audited(name):
    kind, recipe, levels = CASES[name]
    (x, y), options = data(kind, "test")
    model, given = trained(kind, recipe, levels / 255), x if kind == "drift" else (x, y)
    return sparring.audit(model, given, levels / 255, device="cpu", **options)


def strength_row(name):
    kind, recipe, levels = CASES[name]
    report, model = audited(name), trained(kind, recipe, levels / 255)
    standing, highest = by_pgd(model, *data(kind, "test")[0], kind, levels / 255)
    (result,), figures = report.results, ""
    if "rmse" in result.metrics:
        figures = f"RMSE {result.metrics['rmse']:.3f}, {highest.mean().sqrt():.3f}"
    elif kind == "drift":
        figures = f"Cosine {result.metrics['cosine']:.4f}, {-highest.mean():.4f}"
    return {
        "Model": name,
        "Eps": f"{levels}/255",
        "Right": f"{report.clean} of {report.samples}",
        "Left by the audit": result.robust + result.inconclusive,
        "By PGD": int(standing.sum()),
        "The audit's metric, and PGD's": figures,
        "The audit's passes": round((report.cost.forward + report.cost.backward) / report.samples),
    }


def fare_row(name):
    (x, _), test = (faces(split, (46, 56)) for split in ("train", "test"))
    shape, out = {"task": "embed", "size": (56, 46)}, CACHE / "faces, fare"
    if not (out / "model.json").exists():
        options = {"recipe": "fare", "augment": "flip,shift", "steps": 100, "batch_size": 16}
        options |= {"attack_steps": 2, "test_data": test, "test_limit": 50, "resume": True}
        sparring.train(ENCODER, x, 2 / 255, out=out, **shape, **options)
    model = sparring.load_model(ENCODER if name == FARE[0] else out, **shape)
    audit = sparring.audit(model, test, [0.5 / 255, 1 / 255, 2 / 255], limit=30)
    recalls = {f"At {255 * each.eps:g}/255": each.metrics["recall_at_1"] for each in audit.results}
    clean = {"Recall at 1, of 200": sparring.predict(model, test).metrics["recall_at_1"]}
    shares = clean | {"Of the 30 audited": audit.metrics["recall_at_1"]} | recalls
    return {"ResNet-18": name} | {title: f"{share:.1%}" for title, share in shares.items()}
