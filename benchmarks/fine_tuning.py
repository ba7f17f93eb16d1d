"""A pretrained network on a small folder: fine-tuned, and then hardened, with the defaults."""

from benchmarks.commands import run
from benchmarks.small_sets import SIDE, folder_of
from benchmarks.subjects import CACHE
from benchmarks.training import shares

EPS = "2/255"
MODELS = {
    "ResNet-18": "timm:resnet18.a1_in1k",
    "ViT-Tiny": "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
CASES = ["ResNet-18, cells", "ViT-Tiny, cells", "ResNet-18, faces"]
TUNING_EPOCHS = 10


def row(name):
    model, images = name.split(", ")
    tuned, data = CACHE / "fine-tuned" / name, folder_of(images)
    if not (tuned / "report.json").exists():
        flags = ("--recipe", "natural", "--size", SIDE, "--epochs", TUNING_EPOCHS)
        run("train", MODELS[model], data, *flags, threads=1, keep=tuned)
    hardening = run("train", tuned, data, "--eps", EPS, threads=1)
    audits = {"Fine-tuned": hardening.report["before"], "Hardened": hardening.report["audit"]}
    return {
        "Network, images": name,
        "Tested": audits["Hardened"]["samples"],
        **{f"{title}: clean, robust": shares(audit) for title, audit in audits.items()},
        "CPU minutes": f"{hardening.cpu_seconds / 60:.1f}",
    }
