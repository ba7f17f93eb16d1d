"""`hf:REPO[@REVISION]` or `hf:FOLDER`: a transformers model. No remote code runs."""

import copy
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from sparring.core.errors import InputError, first_line, import_extra
from sparring.loading.class_names import classes_from
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.hubs.downloads import commit_of, fetching
from sparring.loading.hubs.hf_detectors import Queries, whole_image
from sparring.loading.hubs.hf_encoders import PROMPT, ImageTower, is_encoder, reads_text, zero_shot
from sparring.loading.hubs.hf_processors import read_processor
from sparring.loading.options import LoadOptions
from sparring.loading.weights.checkpoints import Found, read_checkpoint
from sparring.loading.weights.state_dicts import refuse_misfit
from sparring.loading.wrappers import BlueFirst

_INSTANCES = "a model that returns a mask for each object, not a map of scores"
_OTHER_TASKS = {
    "ForSegmentation": _INSTANCES,
    "InstanceSegmentation": _INSTANCES,
    "UniversalSegmentation": _INSTANCES,
    "ImageSegmentation": "a segmenter that needs a prompt",
    "PPOCR": "a detector of text",
    "Owl": "a detector that needs text",
    "Grounding": "a detector that needs text",
}
DETECTS = "ForObjectDetection"
_HEADS = {"ForDepthEstimation": "regress", "ForSemanticSegmentation": "segment", DETECTS: None}
_PROBLEMS = {"multi_label_classification": "multilabel", "regression": "regress"}


def open_hugging_face(name: str, options: LoadOptions) -> Opened:
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    mend = "Check the name, any @REVISION and the connection; a private model needs HF_TOKEN."
    revision = later = None
    if is_folder := Path(source).is_dir():
        mend = "The folder must hold what save_pretrained() writes."
    elif "@" in source:
        source, _, revision = source.partition("@")
        if not revision or Path(source).is_dir():
            raise InputError(
                f"'hf:{name}' names no revision of a repository. Write hf:OWNER/NAME@REVISION, "
                "with a branch, a tag or a commit, or else hf:FOLDER."
            )
    if not is_folder and source.startswith((".", "/")):
        raise InputError(f"There is no folder '{name}'. Write hf:FOLDER or hf:OWNER/NAME.")
    with quiet_transformers() as transformers, fetching(f"hf:{name}", mend):
        commit = None
        if not is_folder:  # every file is from one commit, even if the branch moves meanwhile
            file = transformers.utils.cached_file(source, "config.json", revision=revision)
            commit = commit_of(file)
        where = {"revision": commit or revision or "main"}
        # Read as plain JSON first: building some configurations downloads others.
        fields, _ = transformers.PretrainedConfig.get_config_dict(source, **where)
        _refuse_other_tasks(names := fields.get("architectures") or [])
        if "auto_map" in fields and fields.get("model_type") not in transformers.CONFIG_MAPPING:
            raise InputError(
                f"'hf:{name}' needs code from its repository, which Sparring never runs. "
                "If you trust it, load it in a factory of your own: FILE.py:factory."
            )
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False, **where)
        is_classifier = options.weights is not None and options.task not in (None, "embed")
        if hasattr(config, "text_config") and is_encoder(names):
            auto, later = transformers.AutoModel, options.weights  # which are its image tower's
        elif options.task == "embed" or (is_encoder(names) and not is_classifier):
            auto = encoder_class(transformers, names)
        else:
            auto = getattr(transformers, f"AutoModel{head_of(names)}")
        network, found = _network(auto, source, config, None if later else options.weights, where)
        module, stated = _configured(transformers, network, source, options, **where)
    found = read_checkpoint(later).load_into(module) if later else found
    return found.opened(module, stated, options, revision=commit)


def encoder_class(transformers: ModuleType, architectures: Sequence[str]) -> Any:
    """With a projection where it was saved with one, which `AutoModel` would leave off."""
    named = (name for name in architectures if name.endswith("VisionModelWithProjection"))
    return getattr(transformers, next(named, "AutoModel"))


def head_of(architectures: Sequence[str]) -> str:
    """The end of the name of the `AutoModel` class that builds them."""
    heads = (head for head in _HEADS for name in architectures if name.endswith(head))
    return next(heads, "ForImageClassification")


def at_size(network: Any, size: tuple[int, int] | None) -> Any:
    """Where it is built for another size, a twin that resamples its position embeddings."""
    usual = getattr(getattr(network.config, "vision_config", network.config), "image_size", None)
    name = "get_image_features" if reads_text(network) else "forward"
    takes = inspect.signature(getattr(network, name)).parameters
    if size in (None, usual, (usual, usual)) or "interpolate_pos_encoding" not in takes:
        return network
    twin = copy.copy(network)  # which shares the weights
    setattr(twin, name, partial(getattr(type(twin), name), twin, interpolate_pos_encoding=True))
    return twin


def is_transformer(module: nn.Module) -> bool:
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    return base is not None and isinstance(module, base)


def configuration_of_transformer(
    network: Any, options: LoadOptions
) -> tuple[nn.Module, Configuration]:
    """For a model that the user has loaded: its labels, and its processor if that is on disk."""
    _refuse_other_tasks([type(network).__name__])
    with quiet_transformers() as transformers:
        return _configured(
            transformers, network, network.config.name_or_path, options, local_files_only=True
        )


def _refuse_other_tasks(architectures: list[str]) -> None:
    for architecture in architectures:
        for word, kind in _OTHER_TASKS.items():
            if word in architecture:
                raise InputError(f"{architecture} is {kind}. Give another model.")


def blank_network(kind: Any, config: Any, **more: object) -> Any:
    if hasattr(kind, "from_config"):
        return kind.from_config(config, trust_remote_code=False, **more)
    return kind(config)


def _network(
    auto: Any, source: str, config: Any, weights: Path | None, where: Mapping[str, str]
) -> tuple[Any, Found]:
    found = Found()
    checked = {"config": config, "output_loading_info": True, "ignore_mismatched_sizes": True}
    if weights is None:
        network, info = auto.from_pretrained(
            source, trust_remote_code=False, weights_only=True, **where, **checked
        )
        if any("classifier" in key for key in info["missing_keys"]):
            raise InputError(
                f"'hf:{source}' has no trained classification head. Choose a fine-tuned model."
            )
    else:
        # Through transformers, which renames the keys of older checkpoints.
        blank = blank_network(auto, config)
        found = read_checkpoint(weights).find(blank, renamed=True)
        network, info = type(blank).from_pretrained(None, state_dict=found.state, **checked)
    missing = [key for key in info["missing_keys"] if "num_batches_tracked" not in key]
    if is_encoder([type(network).__name__]) and any(key.startswith("pooler.") for key in missing):
        network.pooler = None  # it was never trained, and the class token stands in
        missing = [key for key in missing if not key.startswith("pooler.")]
    refuse_misfit(
        weights or f"hf:{source}",
        missing=missing,
        unexpected=info["unexpected_keys"] if weights else (),
        misshapen=[key for key, *_ in info["mismatched_keys"]],
    )
    return network, found


def _configured(
    transformers: ModuleType, network: Any, source: str, options: LoadOptions, **where: object
) -> tuple[nn.Module, Configuration]:
    labels = network.config.id2label or {}
    classes = classes_from([str(labels[key]) for key in sorted(labels)]) if labels else None
    if classes is not None and not classes.named:
        classes = None
    head = head_of(names := [type(network).__name__])
    task = _HEADS.get(head) or _PROBLEMS.get(network.config.problem_type)
    module = at_size(network, options.size)
    module = Queries(module, network.config.num_labels) if head == DETECTS else module
    if is_encoder(names):
        task, classes = "embed", None
    if is_tower := reads_text(network):
        module = ImageTower(network)
    if is_tower and options.classes is not None and options.task != "embed":
        prompt = options.prompt or PROMPT
        texts = [prompt.replace("{}", name) for name in options.classes.names]
        module, task = zero_shot(transformers, network, texts, source, **where), "classify"
    if is_tower:
        module.network = at_size(module.network, options.size)
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(
            source, trust_remote_code=False, **where
        )
    except Exception as error:
        # With no source it was built from a configuration, and is a module like any other.
        is_stated = options.fits_head or None not in (options.mean, options.std)
        if source and not is_stated:
            raise InputError(
                f"The image processor of '{source}' does not load ({first_line(error, 100)}), so "
                "the model's normalisation is unknown. Download or save the processor beside the "
                "model, or say what it was trained with: --size, --mean and --std."
            ) from error
        message = (
            "The model's image processor was not found. Make sure that --size, --mean and --std "
            "say what it was trained with."
        )
        notes = () if is_stated and options.size else (("no-preprocessing", message),)
        return module, Configuration(classes=classes, notes=notes, task=task)
    stated, blue_first = read_processor(processor, getattr(network.config, "num_channels", 3))
    stated = whole_image(processor, stated, options) if head == DETECTS else stated
    return BlueFirst(module) if blue_first else module, replace(stated, classes=classes, task=task)


@contextmanager
def quiet_transformers() -> Iterator[ModuleType]:
    transformers = import_extra("transformers", extra="hf", needed_for="A Hugging Face model")
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
