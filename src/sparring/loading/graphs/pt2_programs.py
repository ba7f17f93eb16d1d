"""`torch.export` programs, from a `.pt2` file or as a module."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn

from sparring.core.errors import InputError, Note
from sparring.core.model import device_of
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.detectors.metadata import metadata_in_archive, with_metadata
from sparring.loading.digests import digest_of_files, digest_of_module
from sparring.loading.graphs.input_layout import Fed, Layout
from sparring.loading.graphs.pt2_archives import read_program
from sparring.loading.options import LoadOptions

# Checks that hold the graph to the batch size, type and device that it was exported with.
_ASSERTIONS = ("_guards_fn", "aten._assert_tensor_metadata", "aten._assert_scalar")


def open_exported_file(path: Path, options: LoadOptions) -> Opened:
    options.refuse_weights("a .pt2 file")
    opened = open_exported(read_program(path).module(), options)
    stated = with_metadata(opened.configuration, metadata_in_archive(path), options, opened.layout)
    return replace(opened, digest=digest_of_files([path]), configuration=stated)


def is_exported(module: nn.Module) -> bool:
    return isinstance(module, fx.GraphModule) and hasattr(module, "range_constraints")


def open_exported(exported: Any, options: LoadOptions) -> Opened:
    options.refuse_weights("an exported program")
    inputs = [node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")]
    if len(inputs) != 1 or not isinstance(inputs[0], Tensor):
        raise InputError(
            f"The exported program has {len(inputs)} inputs. Export it with the images alone."
        )
    dims = [n if isinstance(n, int) else None for n in inputs[0].shape]
    layout = Layout.declared(dims, inputs[0].dtype)
    module, notes = _as_plain_module(exported, options.device or device_of(exported))
    fed, in_torch = Fed(module, layout).eval(), partial(Fed, module, layout, keep_gradient=True)
    return Opened(fed, digest_of_module(module), Configuration(notes=notes), layout, in_torch)


def _as_plain_module(exported: Any, device: torch.device) -> tuple[nn.Module, tuple[Note, ...]]:
    """A copy that takes `.eval()`, makes no assertions about its input, and lives on `device`."""
    graph = copy.deepcopy(exported.graph)
    was_training = False
    for node in list(graph.nodes):
        if str(node.target).startswith(_ASSERTIONS) and not node.users:
            graph.erase_node(node)
            continue
        node.args, node.kwargs = fx.node.map_aggregate(
            (node.args, node.kwargs), lambda arg: device if isinstance(arg, torch.device) else arg
        )
        was_training |= _leave_training(node)
    module = copy.deepcopy(fx.GraphModule(exported, graph)).to(device)
    message = (
        "The model was exported in training mode. Its BatchNorm and Dropout layers are run in "
        "evaluation mode here; call .eval() before exporting to deploy what was audited."
    )
    return module, (("exported-in-training-mode", message),) if was_training else ()


def _leave_training(node: fx.Node) -> bool:
    """Turn off the training flag that export baked into a layer. Tell whether it was on."""
    name = str(node.target)
    if name == "aten.batch_norm.default" and node.args[3] is not None:  # has running statistics
        flag = 5
    elif "dropout" in name and "torch.nn.modules.dropout" in str(node.meta.get("nn_module_stack")):
        flag = 2
    else:
        return False
    if len(node.args) <= flag or node.args[flag] is not True:
        return False
    node.update_arg(flag, False)
    return True
