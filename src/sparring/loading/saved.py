"""A built-in network in a folder: `model.safetensors`, and `model.json` to describe it.

The description can only choose among the built-in networks, so opening a folder runs no code.
"""

import json
from pathlib import Path
from typing import Annotated, Literal

import safetensors.torch
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from sparring.core.errors import InputError, first_line
from sparring.core.files import write_atomically
from sparring.core.model import Model
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.loading.built_in import BUILT_IN, build
from sparring.loading.digests import digest_of_module
from sparring.loading.files import damaged
from sparring.loading.opened import Configuration, Opened
from sparring.loading.options import LARGEST_SIDE, Options
from sparring.loading.weights import load_weights, read_weights

_FORMAT = 1
_DESCRIPTION = "model.json"
_WEIGHTS = "model.safetensors"


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1]
    architecture: str
    preprocessing: Preprocessing
    mean: list[FiniteFloat] | None = None
    std: list[Annotated[FiniteFloat, Field(gt=0)]] | None = None
    classes: Classes


def save_model(model: Model, folder: Path) -> None:
    """Write a built-in network to `folder`, which is then a MODEL."""
    names = [name for name, kind in BUILT_IN.items() if type(model.network) is kind]
    if not names:
        raise InputError(
            f"Only the built-in networks ({', '.join(BUILT_IN)}) can be saved as a folder. Save "
            f"the state_dict() of this {type(model.network).__name__} and use --weights."
        )
    description = _Description(
        format=1,
        architecture=names[0],
        preprocessing=model.preprocessing,
        mean=None if model.mean is None else model.mean.flatten().tolist(),
        std=None if model.std is None else model.std.flatten().tolist(),
        classes=model.classes,
    )
    state = {key: value.cpu().contiguous() for key, value in model.network.state_dict().items()}
    # The description comes last, as it is what makes the folder a model.
    write_atomically(folder / _WEIGHTS, safetensors.torch.save(state))
    write_atomically(folder / _DESCRIPTION, description.model_dump_json(indent=2) + "\n")


def open_saved(folder: Path, options: Options) -> Opened:
    saved = _read_description(folder)
    network = build(saved.architecture, saved.preprocessing, len(saved.classes))
    weights = options.weights or folder / _WEIGHTS
    load_weights(network, read_weights(weights), weights)
    configuration = Configuration(
        saved.preprocessing, saved.mean, saved.std, saved.classes, probabilities=False
    )
    return Opened(network.eval().to(options.device), digest_of_module(network), configuration)


def _read_description(folder: Path) -> _Description:
    path = folder / _DESCRIPTION
    if not path.is_file():
        is_transformer = (folder / "config.json").is_file()
        mend = f"Did you mean hf:{folder}?" if is_transformer else "MODEL comes before DATA."
        raise InputError(f"The folder '{folder}' has no {_DESCRIPTION}, so it is no model. {mend}")
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(path, first_line(error, 80)) from error
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > _FORMAT:
        raise InputError(
            f"'{path}' has format {version}, and this Sparring reads format {_FORMAT}. "
            "Upgrade Sparring."
        )
    try:
        saved = _Description.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    if saved.architecture not in BUILT_IN:
        raise InputError(
            f"'{path}' names the architecture '{saved.architecture}', which is not built in "
            f"({', '.join(BUILT_IN)}). Name the network as MODEL, and give it --weights."
        )
    lengths = (saved.preprocessing.channels, *saved.preprocessing.size)
    if not all(1 <= length <= LARGEST_SIDE for length in lengths):
        raise damaged(path, f"images cannot be {' x '.join(map(str, lengths))}")
    return saved
