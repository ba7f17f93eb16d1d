"""`hf:REPO` or `hf:FOLDER`: a model of the transformers library. No remote code runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from sparring.core.errors import InputError
from sparring.loading.class_names import classes_from
from sparring.loading.digests import digest_of_module
from sparring.loading.hubs import fetching, import_library
from sparring.loading.image_processors import read_processor
from sparring.loading.opened import Configuration, Opened
from sparring.loading.options import Options
from sparring.loading.reading import multi_label_error
from sparring.loading.transformer_detectors import Queries, aspect_notes, is_detector, whole_image
from sparring.loading.weights import read_weights, refuse_misfit

_OTHER_TASKS = {
    "Segmentation": "a segmentation model",
    "PPOCR": "a detector of text",
    "Owl": "a detector that needs text",
    "Grounding": "a detector that needs text",
}


class BlueFirst(nn.Module):
    """A network that takes BGR images."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Any:
        return self.network(x.flip(1))


def open_hugging_face(name: str, options: Options) -> Opened:
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    mend = "Check the name and the connection; a private model needs HF_TOKEN."
    if Path(source).is_dir():
        mend = "The folder must hold what save_pretrained() writes."
    elif source.startswith((".", "/")):
        raise InputError(f"There is no folder '{name}'. Write hf:FOLDER or hf:OWNER/NAME.")
    with quiet_transformers() as transformers, fetching(f"hf:{name}", mend):
        # Read as plain JSON first: building some configurations downloads others.
        fields, _ = transformers.PretrainedConfig.get_config_dict(source)
        _refuse_other_tasks(fields.get("architectures") or [], fields.get("problem_type"))
        if "auto_map" in fields and fields.get("model_type") not in transformers.CONFIG_MAPPING:
            raise InputError(
                f"'hf:{name}' needs code from its repository, which Sparring never runs. "
                "If you trust it, load it in a factory of your own: FILE.py:factory."
            )
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        auto = transformers.AutoModelForImageClassification
        if is_detector(config.architectures or []):
            auto = transformers.AutoModelForObjectDetection
        network = _network(auto, source, config, options)
        module, configuration = _configured(transformers, network, source, options, offline=False)
    return Opened(module.eval().to(options.device), digest_of_module(module), configuration)


def is_transformer(module: nn.Module) -> bool:
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    return base is not None and isinstance(module, base)


def configuration_of_transformer(network: Any, options: Options) -> tuple[nn.Module, Configuration]:
    """For a model that the user has loaded: its labels, and its processor if that is on disk."""
    _refuse_other_tasks([type(network).__name__], network.config.problem_type)
    with quiet_transformers() as transformers:
        return _configured(
            transformers, network, network.config.name_or_path, options, offline=True
        )


def _refuse_other_tasks(architectures: list[str], problem_type: str | None) -> None:
    for architecture in architectures:
        for word, kind in _OTHER_TASKS.items():
            if word in architecture:
                raise InputError(f"{architecture} is {kind}. Give a classifier or a detector.")
    if problem_type == "multi_label_classification":
        raise multi_label_error(f"its configuration says problem_type '{problem_type}'")
    if problem_type == "regression":
        raise InputError("This is a regression model. Give a classifier or a detector.")


def _network(auto: Any, source: str, config: Any, options: Options) -> Any:
    checked = {"config": config, "output_loading_info": True, "ignore_mismatched_sizes": True}
    if options.weights is None:
        network, info = auto.from_pretrained(
            source, trust_remote_code=False, weights_only=True, **checked
        )
        if any("classifier" in key for key in info["missing_keys"]):
            raise InputError(
                f"'hf:{source}' has no trained classification head. Choose a fine-tuned model."
            )
    else:
        # Through transformers, which renames the keys of older checkpoints.
        state = read_weights(options.weights)
        kind = type(auto.from_config(config, trust_remote_code=False))
        network, info = kind.from_pretrained(None, state_dict=state, **checked)
    refuse_misfit(
        options.weights or f"hf:{source}",
        missing=[key for key in info["missing_keys"] if "num_batches_tracked" not in key],
        unexpected=info["unexpected_keys"] if options.weights else (),
        misshapen=[key for key, *_ in info["mismatched_keys"]],
    )
    return network


def _configured(
    transformers: ModuleType, network: Any, source: str, options: Options, *, offline: bool
) -> tuple[nn.Module, Configuration]:
    labels = network.config.id2label or {}
    classes = classes_from([str(labels[key]) for key in sorted(labels)]) if labels else None
    if classes is not None and not classes.named:
        classes = None
    detects = is_detector([type(network).__name__])
    module = Queries(network, network.config.num_labels) if detects else network
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(
            source, trust_remote_code=False, local_files_only=offline
        )
    except (OSError, ValueError):
        message = (
            "The model's image processor was not found, so its size and normalisation are "
            "unknown. Make sure that --size, --mean and --std say what it was trained with."
        )
        return module, Configuration(classes=classes, notes=(("no-preprocessing", message),))
    configuration, blue_first = read_processor(
        processor, getattr(network.config, "num_channels", 3)
    )
    if detects and configuration.preprocessing:
        whole = whole_image(processor, configuration.preprocessing, options.data_shape)
        configuration = replace(configuration, preprocessing=whole, notes=aspect_notes(processor))
    return BlueFirst(module) if blue_first else module, replace(configuration, classes=classes)


@contextmanager
def quiet_transformers() -> Iterator[ModuleType]:
    transformers = import_library("transformers", extra="hf", needed_for="A Hugging Face model")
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
