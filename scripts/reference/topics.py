"""Models, data and methods, from the packages' docstrings, tables and constants."""

import inspect

from scripts.reference.markdown import comments, details, docstring, in_code, sentence, table
from sparring.core import text
from sparring.data import limits
from sparring.loading.built_in import BUILT_IN
from sparring.loading.detectors.heads import RULES
from sparring.report.stages import STAGES
from sparring.search.efforts import EFFORTS
from sparring.threats import corruptions
from sparring.training.recipes import RECIPES


def _sections(sections, level="##"):
    for title, name in sections.items():
        yield from (f"{level} {title}", details(name))


def _summaries(title, things):
    rows = [(f"`{name}`", sentence(inspect.getdoc(each))) for name, each in things.items()]
    return table((title, "What it is"), rows)


def models():
    yield from ("# Model formats", details("loading"))
    yield from ("## Built-in networks", "Their options follow a colon: `capsules:iterations=3`.")
    classes = {name: net.__name__ for name, net in BUILT_IN.items()}
    rows = [(f"`{name}`", f"[`{net}`](api.md#{net.lower()})") for name, net in classes.items()]
    yield table(("MODEL", "Network"), rows)
    yield from _sections(
        {
            "Capsules": "nets.capsules",
            "Weights": "loading.weights",
            "ONNX and other graphs": "loading.graphs",
            "Saved folders": "loading.saved",
            "Detectors": "loading.detectors",
        }
    )
    keys = ("min_score", "nms_iou", "limit", "fit")
    rows = [(f"`{head}`", *(own.get(key, "none") for key in keys)) for head, own in RULES.items()]
    yield table(("`--head`", *(f"`{key}`" for key in keys)), rows)
    yield from ("## Quantised models", docstring("loading.quantised"))
    yield from _sections({"Endpoints": "loading.served"})


def data():
    yield from ("# Data formats", details("data"))
    yield from _sections(
        {
            "Arrays": "data.arrays",
            "Tables": "data.tables",
            "Labels and classes": "data.labels",
            "Boxes": "data.boxes",
            "Masks": "data.masks",
        }
    )
    rows = [
        (_limit(name, vars(each)[name]), what)
        for each in (limits, text)
        for name, what in comments(each).items()
        if name.startswith("MAX_")
    ]
    yield from ("## Limits", table(("At most", "Of what"), rows))


def _limit(name, value):
    if not name.endswith("BYTES"):
        return f"{value:,}" + " pixels" * name.endswith("PIXELS")
    power = min((value.bit_length() - 1) // 10, 3)
    return f"{value / 1024**power:g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"


def methods():
    yield from ("# Methods", "## Stages", "Reports store each stage of an audit by its id.")
    yield table(("Id", "Title", "What it does"), [(f"`{n}`", *it) for n, it in STAGES.items()])
    yield from ("## Efforts", _efforts())
    yield from _sections(
        {
            "The smoothed gradient": "attacks.smoothing",
            "Several eps": "search.sweep",
            "Self-checks": "search",
            "Graded tasks": "search.damage",
            "Detectors": "tasks.detection",
            "Segmenters": "tasks.segmentation",
        }
    )
    yield from (details("tasks.segmentation.goal"), "## Queries", docstring("attacks.probing"))
    yield from _sections({"Proofs": "proofs"})
    yield from _sections({"Linear bounds": "proofs.crown", "Branching": "proofs.branching"}, "###")
    yield from _sections(
        {"Randomised smoothing": "proofs.randomised", "Corruptions": "threats.corruptions"}
    )
    yield f"ImageNet-C's names are {in_code(corruptions.corruption_names(imagenet_c=True))}."
    rows = [(f"`{n}`", ", ".join(map(str, it.levels))) for n, it in corruptions._BASIC.items()]
    yield table(("Basic", "Levels, from the mildest"), rows)
    yield from _sections({"Patches": "patches"})
    yield from ("## Recipes", _summaries("`--recipe`", RECIPES))
    yield from ("### The warm start", docstring("training.warm_start"))
    yield from ("### Muon", docstring("training.muon"))
    yield "## Federation"
    yield from (details(f"federation.{part}") for part in ("clients", "server", "site"))
    yield from ("### Differential privacy", docstring("federation.server.privacy"))
    yield from ("### Real sites", details("federation.flower"))
    yield from ("### Secure aggregation", docstring("federation.flower.masking"))


def _efforts():
    columns = [
        {
            "Rounds": len(each.rounds),
            "Most aims in a round": max(own.rivals for own in each.rounds),
            "Queries, where gradients fail": f"{each.queries:,}",
            "Steps of the joint attack, in a graded task": each.graded_steps,
            "Steps on a segmenter": " + ".join(map(str, each.counting_steps)),
            "Steps and rivals for `--minimal`": f"{each.minimal_steps}, {each.minimal_rivals}",
            "Angles, and offsets on each axis": "{}, {}".format(*each.pose_grid),
            **{
                f"Multiplications for {method}": f"{each.proof_work.get(method, 0):g}"
                for method in EFFORTS["thorough"].proof_work
            },
        }
        for each in EFFORTS.values()
    ]
    rows = [(title, *(column[title] for column in columns)) for title in columns[0]]
    return table(("For one image", *(f"`{name}`" for name in EFFORTS)), rows)
