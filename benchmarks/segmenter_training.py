"""The built-in segmenter on CamVid, trained plainly and hardened, with every default."""

from benchmarks.commands import run
from benchmarks.subjects import CACHE, PUBLIC

CAMVID, EPS = PUBLIC / "camvid", "4/255"
RECIPES = {"pgd": (), "natural": ("--steps", 800)}


def row(name):
    folder, more = CACHE / f"camvid, {name}", RECIPES[name]
    words = ("train", "segmenter", CAMVID, "--recipe", name, "--eps", EPS, "--test-limit", 4, *more)
    trained = run(*words, threads=1, keep=folder)
    audit = run("audit", folder, CAMVID, "--eps", EPS, threads=1).report
    shares = "{pixel_accuracy:.1%}, {miou:.1%}".format_map
    return {
        "Recipe": name,
        "Steps": f"{trained.report['steps']:,}",
        "CPU time": f"{trained.cpu_seconds:.0f} s",
        "Pixel accuracy, mIoU": shares(audit["metrics"]),
        f"At {EPS}": shares(audit["results"][0]["metrics"]),
    }
