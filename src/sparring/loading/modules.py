"""Opening a module: the caller's own, a factory's, or one in a TorchScript file."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from sparring.core.copies import private_copy
from sparring.core.errors import InputError, first_line
from sparring.core.model import Model, device_of
from sparring.core.modes import set_mode
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.detectors.metadata import metadata_in_archive, with_metadata, yolo_network
from sparring.loading.detectors.torchvision_candidates import Candidates, configuration_of
from sparring.loading.detectors.torchvision_classes import family_of, fit_classes
from sparring.loading.digests import digest_of_files, digest_of_module
from sparring.loading.graphs.pt2_programs import is_exported, open_exported
from sparring.loading.heads import fit_head
from sparring.loading.hubs.hf_models import configuration_of_transformer, is_transformer
from sparring.loading.hubs.timm_models import configuration_of_timm
from sparring.loading.options import LoadOptions
from sparring.loading.quantised.torch_modules import needs_cpu
from sparring.loading.weights.checkpoints import NOTE_CODES, Found, read_checkpoint
from sparring.loading.weights.state_dicts import load_weights


def open_object(module: object, options: LoadOptions, *, factory: str | None = None) -> Opened:
    """Open `module`, which is the caller's and must stay as it is unless a `factory` made it."""
    if isinstance(module, torch.export.ExportedProgram):
        module = module.module()
    if not isinstance(module, nn.Module):
        subject = f"The factory '{factory}' returns" if factory else "The model is"
        raise InputError(f"{subject} a {type(module).__name__}, not a torch.nn.Module.")
    if isinstance(module, Model):
        return _reopen(module, options)
    if is_exported(module):
        return open_exported(module, options)
    module, metadata = yolo_network(_bare(module))
    module, found = _prepared(module, options, owned=factory is not None or bool(metadata))
    configuration = with_metadata(Configuration(), metadata, options)
    if family_of(module):
        module, configuration = Candidates(module), configuration_of(module, options)
    elif is_transformer(module):
        module, configuration = configuration_of_transformer(module, options)
    elif isinstance(getattr(module, "pretrained_cfg", None), dict):
        configuration = configuration_of_timm(module)
    configuration = found.configure(configuration, module, options)
    if isinstance(module, torch.jit.ScriptModule):
        return _open_script(module, digest_of_module(module), configuration)
    return Opened(module, digest_of_module(module), configuration)


def open_torchscript_file(path: Path, options: LoadOptions) -> Opened:
    options.refuse_weights("a TorchScript file")
    try:
        module = torch.jit.load(path, map_location="cpu")
        if options.device not in (None, torch.device("cpu")) and not needs_cpu(module):
            module = torch.jit.load(path, map_location=options.device)  # frozen constants too
    except Exception as error:
        raise InputError(
            f"The TorchScript file '{path}' does not load ({first_line(error)}). "
            "Save it again, or export the model to ONNX."
        ) from error
    if hasattr(module, "training"):
        module.eval()
    stated = with_metadata(Configuration(), metadata_in_archive(path), options)
    return _open_script(module, digest_of_files([path]), stated)


def _open_script(script: nn.Module, digest: str, stated: Configuration) -> Opened:
    # Freezing removes the flag that every other module has.
    for part in script.modules():
        if not hasattr(part, "training"):
            vars(part)["training"] = False
    return Opened(script, digest, stated, in_torch=lambda: script)


def _bare(module: nn.Module) -> nn.Module:
    """The module inside the wrappers for several devices and for compilation."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _bare(module.module)
    inner = dict(module.named_children()).get("_orig_mod")
    return module if inner is None else _bare(inner)


def _prepared(module: nn.Module, options: LoadOptions, *, owned: bool) -> tuple[nn.Module, Found]:
    """`module` with the given weights on the given device; a copy, if it is the caller's."""
    tensors = [*module.parameters(), *module.buffers()]
    moves = bool(tensors) and options.device not in (None, device_of(module))
    moves = moves and not needs_cpu(module)
    # A lazy layer would be built by the first image, and inference tensors take no gradient.
    is_unready = any(nn.parameter.is_lazy(t) or t.is_inference() for t in tensors)
    found = Found()
    if options.weights is not None:
        found = read_checkpoint(options.weights).find(module, any_head=options.fits_head)
    elif not owned and not moves and not is_unready:
        return module, found
    if not owned or is_unready:
        module = private_copy(module)
    if options.weights is not None:
        if options.fits_head:
            (fit_classes if family_of(module) else fit_head)(module, found.state)
            set_mode(module, True)  # Sparring saves weights as they stand in training mode
        load_weights(module, found.state, found.source)
    module = module.to(options.device) if moves else module
    set_mode(module, False)  # last, as what it computes would not move
    return module, found


def _reopen(model: Model, options: LoadOptions) -> Opened:
    if model.dense and (options.head or options.decode):
        raise InputError(
            f"{model.name} is loaded already, with its head. Drop --head and --decode."
        )
    mean, std = model.normalisation()
    is_same_task = options.task == model.task.name
    configuration = Configuration(
        preprocessing=model.preprocessing,
        mean=mean,
        std=std,
        classes=model.classes,
        probabilities=model.probabilities if is_same_task else None,
        notes=model.notes,
        untrainable=model.untrainable,
    )
    digest = model.digest
    if model.original is not None:
        options.refuse_weights("a stored graph")
    network, found = _prepared(model.network, options, owned=False)
    if options.weights is not None:
        digest = digest_of_module(network)
        notes = tuple(
            note for note in model.notes if note[0] not in ("untrained-model", *NOTE_CODES)
        )
        configuration = found.configure(replace(configuration, notes=notes), network, options)
    opened = Opened(network, digest, configuration, sized_from_data=not model.configured)
    if model.original is None:
        return opened
    return replace(
        opened,
        module=_prepared(model.original, options, owned=False)[0],
        converted=network,
        quantised="static" if model.quantised else None,  # a dynamic one is fed singly already
    )
