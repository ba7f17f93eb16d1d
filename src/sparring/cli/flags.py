"""The flags that several commands take, each with its help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

THREAT = Parameter(group=Group("Threat", sort_key=1))
TRAINING = Parameter(group=Group("Training", sort_key=2))
CLIENTS = Parameter(group=Group("Clients", sort_key=3))
MODEL = Parameter(group=Group("Model", sort_key=4))
WORK = Parameter(group=Group("Data and work", sort_key=5))
OUTPUT = Parameter(group=Group("Output", sort_key=6))


def _says(text: str) -> Parameter:
    return Parameter(help=text)


Goal = Annotated[
    str | None,
    THREAT,
    _says(
        "Against a detector: any, vanish, relabel, move or appear. By default any, or relabel "
        "with --target."
    ),
]
MinScore = Annotated[
    float | None, MODEL, _says("The score from which a detector's box counts. 0.3 by default.")
]
AttackSteps = Annotated[int | None, TRAINING, _says("For pgd, trades and patch. 5 by default.")]
CleanShare = Annotated[
    float | None,
    TRAINING,
    _says("The share of the loss that comes from unchanged images. 0 by default."),
]
Freeze = Annotated[
    str | None, TRAINING, _says("Weights to leave as they are, such as 'conv1,layer1,*.bias'.")
]
NewHead = Annotated[
    bool,
    TRAINING,
    _says("Replace the last layer even if the data's classes are among the model's."),
]
Clip = Annotated[float | None, TRAINING, _says("The longest that each network's gradient may be.")]
Seed = Annotated[int, WORK, _says("For every random choice. 0 by default.")]
Device = Annotated[
    str | None, WORK, _says("cpu, cuda or cuda:N. A GPU by default, if there is one.")
]
CheckpointEvery = Annotated[
    int | None, WORK, _says("Steps between checkpoints. By default, a minute's worth.")
]
Resume = Annotated[bool, WORK, _says("Go on with the run in --out.")]
Config = Annotated[str | None, WORK, _says("A TOML file of flags.")]
NoImages = Annotated[bool, OUTPUT, _says("Put no image of the data into any file.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """
    Parameters
    ----------
    weights
        A safetensors or PyTorch file, or a saved folder, to load into MODEL. FILE:KEY chooses one
        set of weights.
    mean
        Subtracted from each channel, such as 0.485,0.456,0.406.
    std
        Divides each channel.
    size
        The model's input: 224, or HEIGHTxWIDTH.
    channels
        The model's input channels.
    classes
        A file with the model's class names, in order.
    task
        classify or detect, where neither the model nor the labels show it.
    fit
        How images reach the model's size: letterbox, stretch or crop. By default the model's way.
    """

    weights: Annotated[str | None, MODEL] = None
    mean: Annotated[str | None, MODEL] = None
    std: Annotated[str | None, MODEL] = None
    size: Annotated[str | None, MODEL] = None
    channels: Annotated[int | None, MODEL] = None
    classes: Annotated[str | None, MODEL] = None
    task: Annotated[str | None, MODEL] = None
    fit: Annotated[str | None, MODEL] = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class OutputFlags:
    """
    Parameters
    ----------
    out
        The run folder. A new one under runs/ by default.
    overwrite
        Replace the run in --out.
    json
        Print report.json, and nothing else, on standard output.
    """

    out: Annotated[Path | None, OUTPUT] = None
    overwrite: Annotated[bool, OUTPUT] = False
    json: Annotated[bool, OUTPUT] = False


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunFlags(OutputFlags):
    """
    Parameters
    ----------
    image_column
        The table's column that names the images, by name or by position from 1.
    label_column
        The table's column that holds the labels, by name or by position from 1.
    labels
        A file with DATA's labels: an array, or a table.
    no_labels
        The images have no labels, so the model's own answers stand in. A gate may then pass.
    label_shift
        Add this to each label, such as -1 for labels that count from 1.
    class_order
        How the model numbers the data's classes: sorted as text (ImageFolder), or natural.
    limit
        Use a seeded sample of this many images of DATA.
    skip_damaged
        Leave out images that cannot be read, and count them.
    devices
        Start this many ranks here: a GPU each, or a share of the cores.
    """

    image_column: Annotated[str | None, WORK] = None
    label_column: Annotated[str | None, WORK] = None
    labels: Annotated[str | None, WORK] = None
    no_labels: Annotated[bool, WORK] = False
    label_shift: Annotated[int, WORK] = 0
    class_order: Annotated[str | None, WORK] = None
    limit: Annotated[int | None, WORK] = None
    skip_damaged: Annotated[bool, WORK] = False
    seed: Seed = 0
    device: Device = None
    devices: Annotated[int, WORK] = 1
    config: Config = None


USUAL_MODEL, USUAL_OUTPUT, USUAL_RUN = ModelFlags(), OutputFlags(), RunFlags()
