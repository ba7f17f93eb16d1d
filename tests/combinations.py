"""Which task works with which command and source of models. It writes the manual's page on that.

`test_combinations.py` holds the product to `REFUSALS`: whatever they do not cover must work.
"""

from collections.abc import Collection
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "combinations.md"

TASKS = ("classify", "detect", "segment", "multilabel", "regress", "embed")
RECIPES = ("natural", "trades", "fast", "generator", "patch", "certified", "noise", "fare")
TRAININGS = ("train", *(f"train --recipe {name}" for name in RECIPES), "train --pipeline")
COMMANDS = (
    *("audit", "audit --queries", "audit --minimal", "audit --certify", "audit --smooth"),
    *("audit --corruptions", "audit --rotate", "compare", "verify", "patch", "predict", "export"),
    *TRAININGS,
    *("federate audit", "federate train", "federate personalize"),
)
SOURCES = {
    "Built-in": "`cnn-small`, `detector` or `segmenter`",
    "Folder": "What `train` wrote for a built-in network",
    "Factory": "`FILE.py:factory`, or a module from Python",
    "Hub": "`hf:REPO`",
    "ONNX": "An `.onnx` file",
    "PT2": "A file from `torch.export`",
    "Script": "A TorchScript file",
    "Int8": "A quantised `.onnx` file",
    "Answers": "A module that returns only classes, masks, labels or final boxes",
    "Served": "An endpoint that returns scores",
    "Served answers": "An endpoint that returns only answers",
}
WITHOUT_GRADIENTS = ("Answers", "Served", "Served answers")
_LEARNING = (*TRAININGS, "federate train", "federate personalize")


class Cell(NamedTuple):
    source: str
    command: str
    task: str


class Refusal(NamedTuple):
    why: str
    says: str  # a pattern of the product's message
    commands: Collection[str] = COMMANDS
    tasks: Collection[str] = TASKS
    sources: Collection[str] = SOURCES


def _but(*tasks):
    return [task for task in TASKS if task not in tasks]


def _recipes(*names):
    return [f"train --recipe {name}" for name in names]


_FOREIGN = "is not for a"
NO_PROOFS = Refusal(
    "`--certify` names what it cannot bound, and the audit goes on by attacks alone. So it does "
    "for a network with attention or capsules.",
    "Nothing could be proved",
    ["audit --certify"],
    sources=("Int8", *WITHOUT_GRADIENTS),
)
REFUSALS = [
    Refusal(
        "`--minimal` measures the distance to one mistake, and a detector or a segmenter is judged "
        "by how many it makes.",
        _FOREIGN,
        ["audit --minimal"],
        ("detect", "segment"),
    ),
    Refusal(
        "Proofs bound sums of outputs, which NMS, a count of pixels and a cosine are not.",
        _FOREIGN,
        ["audit --certify"],
        ("detect", "segment", "embed"),
    ),
    Refusal(
        "`--smooth` and the `noise` and `certified` recipes rest on one class for each image.",
        _FOREIGN,
        ["audit --smooth", *_recipes("noise", "certified")],
        _but("classify"),
    ),
    Refusal(
        "`--rotate` and `--shift` leave the labels as they are, and boxes, masks and values may "
        "move with the image.",
        _FOREIGN,
        ["audit --rotate"],
        ("detect", "segment", "regress"),
    ),
    Refusal(
        "`trades` needs a distribution over classes.",
        _FOREIGN,
        _recipes("trades"),
        _but("classify", "segment"),
    ),
    Refusal("`fare` is for encoders.", _FOREIGN, _recipes("fare"), _but("embed")),
    Refusal(
        "The built-in recipes know the loss of `detector` and of torchvision's detectors. Any "
        "other needs a recipe of your own.",
        "loss of .* is not known",
        _LEARNING,
        ["detect"],
        ("Factory", "Hub", "Answers"),
    ),
    Refusal(
        "A stored graph, a quantised model, a service and bare answers cannot be trained. Name the "
        "network that they came from.",
        "cannot be trained|no gradient",
        _LEARNING,
        sources=("ONNX", "PT2", "Script", "Int8", *WITHOUT_GRADIENTS),
    ),
    Refusal(
        "`--minimal` and the training of a patch need gradients. `patch --patch FILE` scores a "
        "saved patch on any model.",
        "needs gradients|No gradient",
        ["audit --minimal", "patch"],
        sources=WITHOUT_GRADIENTS,
    ),
    Refusal(
        "`export` needs the float network, with its scores.",
        "not exported",
        ["export"],
        sources=("Int8", *WITHOUT_GRADIENTS),
    ),
    NO_PROOFS,
]


def refusals_of(cell):
    return [
        each
        for each in REFUSALS
        if cell.source in each.sources and cell.command in each.commands and cell.task in each.tasks
    ]


def _exists(cell):
    """Values and embeddings are their own answers."""
    return not (cell.source.lower().endswith("answers") and cell.task in ("regress", "embed"))


CELLS = list(filter(_exists, map(Cell._make, product(SOURCES, COMMANDS, TASKS))))


def pairwise(cells):
    """Cells in which each pair of a source, a command and a task meets each of its outcomes."""
    turns = {name: place for axis in (SOURCES, COMMANDS, TASKS) for place, name in enumerate(axis)}
    chosen, met = set(), set()
    for cell in sorted(cells, key=lambda cell: sum(map(turns.get, cell)) % len(TASKS)):
        outcome = tuple(each.why for each in refusals_of(cell)[:1])
        pairs = {(*pair, outcome) for pair in combinations(cell, 2)}
        if pairs - met:
            chosen.add(cell)
            met |= pairs
    return [cell for cell in cells if cell in chosen]


def _answer(cells):
    """For cells that differ only in their task: yes, or the note on why not."""
    notes = [{REFUSALS.index(each) + 1 for each in refusals_of(cell)} for cell in cells]
    if not any(notes):
        return "yes"
    note = min(set.intersection(*filter(None, notes)))
    if all(notes):
        return f"{'no proofs' if REFUSALS[note - 1] is NO_PROOFS else 'no'} ({note})"
    tasks = [f"`{cell.task}`" for cell, own in zip(cells, notes, strict=True) if own]
    return f"not {', '.join(tasks)} ({note})"


def _table(head, rows):
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def page():
    def by_source(command):
        tasks = [task for task in TASKS if not refusals_of(Cell("Built-in", command, task))]
        every = ([Cell(source, command, task) for task in tasks] for source in SOURCES)
        return [_answer(own) if (own := list(filter(_exists, cells))) else "" for cells in every]

    by_task = [
        [f"`{command}`", *(_answer([Cell("Built-in", command, task)]) for task in TASKS)]
        for command in COMMANDS
    ]
    alike = {}
    for command in COMMANDS:
        if "--recipe" not in command:
            alike.setdefault(tuple(by_source(command)), []).append(f"`{command}`")
    notes = "\n".join(f"{number}. {each.why}" for number, each in enumerate(REFUSALS, 1))
    return f"""# What works with what

A command works where both tables say yes. A "no" is refused before the work starts, and its number
points to the reason.

## Tasks

{_table(["Command", *(f"`{task}`" for task in TASKS)], by_task)}

`train` alone is the `pgd` recipe. For `embed` it needs identities; without them, use `fare`.

## Sources of models

{_table(["Commands", *SOURCES], ([", ".join(names), *row] for row, names in alike.items()))}

{_table(["Source", "As tested"], SOURCES.items())}

The last three give no gradients, so an audit only queries them. An image that holds is then
`inconclusive`, and never `robust`. `--queries` audits any model in that way.

## Reasons

{notes}

## Several ranks

`audit`, `patch`, `predict`, `train` and `federate` also run on several ranks, by `--devices N` or
`torchrun`. [`--pipeline`](../parts/pipeline.md) needs two or more, and a recipe that attacks.

## How this is checked

`python -m tests.combinations` writes this page from the rules that `tests/test_combinations.py`
holds the product to. Of the {len(CELLS):,} combinations, the slow tests run enough that each pair
from a source, a command and a task meets each of its outcomes. With `SPARRING_EVERY_COMBINATION=1`
they run all. Either way, `--pipeline` runs only on the built-in networks.
"""


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
