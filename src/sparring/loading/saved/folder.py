"""A model in a folder: `model.safetensors`, `model.json` and, for the user's own code, ONNX.

Opening a folder runs no code from it, and calls no factory.
"""

from dataclasses import replace
from pathlib import Path

import safetensors.torch

from sparring.core.errors import InputError, Note
from sparring.core.files import write_atomically
from sparring.core.model import Model
from sparring.loading.configuration import Opened
from sparring.loading.file_kinds import weights_file
from sparring.loading.graphs.onnx_export import to_onnx
from sparring.loading.graphs.onnx_files import open_onnx
from sparring.loading.options import LoadOptions
from sparring.loading.saved.architectures import Blueprint, build, find_blueprint, own_state
from sparring.loading.saved.model_json import Description, read_description
from sparring.loading.saved.standalone import standalone_script
from sparring.loading.saved.trained_on import save_trained_on
from sparring.loading.trainable import require_trainable
from sparring.loading.weights.checkpoints import read_checkpoint
from sparring.nets.capsules.inspection import gives_activations
from sparring.report.names import MODEL, ONNX, STANDALONE, WEIGHTS
from sparring.tasks.task import BuiltIn


def save_model(model: Model, folder: str | Path) -> list[Note]:
    """Write a trainable model to `folder`, which is then a MODEL; or say why it is not quite."""
    folder = Path(folder)
    require_trainable(model)
    blueprint, _ = find_blueprint(model) or (Blueprint(architecture=None), "")
    graph, notes = None, []
    if blueprint.architecture is None:
        try:
            graph = to_onnx(model)
        except InputError as error:
            message = f"{error} The weights are saved: load them with {_with_factory(folder)}"
            notes.append(("onnx-not-saved", message))
    description = described(model, blueprint)
    if graph and gives_activations(model):  # an exported graph returns their logarithms
        description = description.model_copy(update={"probabilities": False})
    weights = safetensors.torch.save(own_state(model))

    # The description is what makes the folder a model, so it never stands beside another's files.
    (folder / MODEL).unlink(missing_ok=True)
    for name in (ONNX, STANDALONE):
        (folder / name).unlink(missing_ok=True)
    write_atomically(folder / WEIGHTS, weights)
    save_trained_on(model.trained_on, folder)
    if graph is not None:
        write_atomically(folder / ONNX, graph)
    if graph is not None or blueprint.architecture is not None:
        write_atomically(folder / STANDALONE, standalone_script(description, model))
    write_atomically(folder / MODEL, description.to_json())
    return notes


def described(model: Model, blueprint: Blueprint) -> Description:
    mean, std = model.normalisation()
    is_built_in = isinstance(model.task, BuiltIn)
    return Description(
        format=2,
        **blueprint.model_dump(),
        preprocessing=model.preprocessing,
        mean=mean,
        std=std,
        classes=model.classes,
        probabilities=model.probabilities,
        task=model.task.described() if is_built_in else None,
        own_task=None if is_built_in else model.task.name,
    )


def open_saved(folder: Path, options: LoadOptions) -> Opened:
    saved = read_description(folder)
    if saved.architecture is None:
        return _open_graph(folder, saved, options)
    if saved.architecture.startswith("hf:") and options.size:
        saved = saved.model_copy(update={"image_size": options.size})
    checkpoint = read_checkpoint(options.weights or folder / WEIGHTS)
    network, found = build(saved, saved.preprocessing, len(saved.classes), checkpoint)
    return found.opened(network, saved.configuration(folder), options)


def resolve_saved_weights(options: LoadOptions) -> tuple[LoadOptions, Description | None]:
    """Where `--weights` is a saved folder or its weights file: the file, and its description."""
    path = options.weights
    if path is not None and path.is_dir():
        if not (path / MODEL).is_file():
            raise InputError(f"'{path}' is not a saved model's folder. Give --weights a file.")
        saved, path = read_description(path), path / WEIGHTS
    elif path is not None and weights_file(path).name == WEIGHTS:
        try:
            saved = read_description(path.parent)
        except InputError:  # other tools use these names too
            return options, None
    else:
        return options, None
    shape = saved.preprocessing
    size, channels = options.size or shape.size, options.channels or shape.channels
    options = options.replaced(weights=path, size=size, channels=channels, fits_head=True)
    return options.replaced(saved_config=saved.config), saved


def _open_graph(folder: Path, saved: Description, options: LoadOptions) -> Opened:
    if not (folder / ONNX).is_file():
        raise InputError(
            f"'{folder}' holds the weights of your own network, but no {ONNX} to run them. "
            f"Name the network: {_with_factory(folder)}"
        )
    untrainable = (
        f"'{folder}' opens through its {ONNX}, which cannot be trained. "
        f"Name the network: {_with_factory(folder)}"
    )
    configuration = replace(saved.configuration(folder), normalises=True, untrainable=untrainable)
    opened = open_onnx(folder / ONNX, options)
    return replace(opened, configuration=replace(configuration, rules=opened.configuration.rules))


def _with_factory(folder: Path) -> str:
    return f"FILE.py:factory --weights {folder / WEIGHTS}"
