"""Models, data and methods, from the packages' docstrings, tables and constants."""

import inspect

from scripts.reference.markdown import comments, details, docstring, in_code, sentence, table
from sparring.data import limits
from sparring.loading.built_in import BUILT_IN
from sparring.loading.detectors.heads import RULES
from sparring.report.stages import STAGES
from sparring.search.efforts import EFFORTS, Round
from sparring.threats import corruptions
from sparring.training.recipes import RECIPES


def _sections(sections):
    for title, name in sections.items():
        yield from (f"## {title}", details(name))


def _summaries(title, things):
    rows = [(f"`{name}`", sentence(inspect.getdoc(each))) for name, each in things.items()]
    return table((title, "What it is"), rows)


def models():
    yield from ("# Model formats", details("loading"))
    yield from ("## Built-in networks", "Their options follow a colon: `capsules:iterations=3`.")
    rows = [
        (f"`{name}`", f"[`{net.__name__}`](api.md#{net.__name__.lower()})")
        for name, net in BUILT_IN.items()
    ]
    yield table(("MODEL", "Network"), rows)
    yield from _sections(
        {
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
    rows = [(_limit(name, vars(limits)[name]), text) for name, text in comments(limits).items()]
    yield from ("## Limits", docstring("data.limits"), table(("At most", "Of what"), rows))


def _limit(name, value):
    if not name.endswith("BYTES"):
        return f"{value:,}" + " pixels" * name.endswith("PIXELS")
    power = min((value.bit_length() - 1) // 10, 3)
    return f"{value / 1024**power:g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"


def methods():
    yield from ("# Methods", "## Stages")
    rows = [(f"`{name}`", *stage) for name, stage in STAGES.items()]
    yield from (docstring("report.stages"), table(("Id", "Title", "What it does"), rows))
    yield from ("## Efforts", inspect.getdoc(Round), _efforts())
    yield from ("## The gradient", *map(docstring, ("attacks.smoothing", "search.plain")))
    yield from ("## Several eps", details("search.sweep"), docstring("search.damage"))
    yield from _sections({"Self-checks": "search"})
    yield from ("## Queries", docstring("attacks.probing"))
    yield from _sections({"Detectors": "tasks.detection", "Segmenters": "tasks.segmentation"})
    yield details("tasks.segmentation.goal")
    yield from _sections({"Proofs": "proofs"})
    yield from map(docstring, ("proofs.crown", "proofs.branching", "proofs.randomised"))
    rows = [(f"`{n}`", ", ".join(map(str, it.levels))) for n, it in corruptions._BASIC.items()]
    yield from ("## Corruptions", docstring("threats.corruptions"))
    yield f"ImageNet-C's names are {in_code(corruptions.corruption_names(imagenet_c=True))}."
    yield table(("Basic", "Levels, from the mildest"), rows)
    yield from ("## Recipes", _summaries("`--recipe`", RECIPES))
    yield from map(docstring, ("training.warm_start", "training.muon"))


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
