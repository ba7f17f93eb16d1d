"""How the server's model reaches a site: as data where that can build it, and never as code."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from sparring.commands.inputs import open_model
from sparring.core.errors import InputError, SiteError
from sparring.core.model import Model
from sparring.federation.site.answering import of_the_model
from sparring.loading.saved.architectures import Blueprint, find_blueprint
from sparring.loading.saved.folder import described
from sparring.loading.saved.model_json import Description
from sparring.loading.trainable import is_trainable
from sparring.options.shared import ModelOptions
from sparring.report.names import MODEL, WEIGHTS
from sparring.tasks.task import BuiltIn


def model_for_sites(model: Model, options: ModelOptions) -> dict[str, Any]:
    if options.decode is not None:
        raise InputError(
            "--decode is code, which is not sent to sites. Give a MODEL whose module returns the "
            "dict of candidates itself, and name each site's copy as `model` in --node-config."
        )
    found = find_blueprint(model) if is_trainable(model) else None
    description = described(model, found[0] if found else Blueprint(architecture=None))
    return {
        "description": description.to_json(),
        "configured": model.configured,
        "sha256": model.digest,
        "task": model.task.name if isinstance(model.task, BuiltIn) else None,
        "head": options.head,
        "bgr": options.bgr,
        "flat_order": options.flat_order,
    }


def model_at_site(
    facts: Mapping[str, Any], weights: Mapping[str, Tensor], own: str | None, device: str | None
) -> Model:
    """`own` is the MODEL that the site itself has named, if any."""
    stated = Description.model_validate_json(facts["description"])
    if own is None and stated.architecture is None:
        raise SiteError(
            "Code and stored graphs are not sent. Name its copy as `model` in --node-config."
        )
    given: dict[str, Any] = {"head": facts.get("head"), "bgr": bool(facts.get("bgr"))}
    given |= {"flat_order": facts.get("flat_order"), "device": device}
    if not weights:
        shape, task = stated.preprocessing, facts.get("task")
        if task == "detect":  # their number may be all that settles its head
            given["classes"] = stated.classes.names
        model = open_model(own or "", size=shape.size, channels=shape.channels, task=task, **given)
        if model.digest != facts["sha256"]:
            raise SiteError("Its `model` is not the file that the server has.")
    else:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, MODEL).write_text(facts["description"], "utf-8")
            Path(folder, WEIGHTS).write_bytes(safetensors.torch.save(of_the_model(weights)))
            model = open_model(own or folder, weights=own and folder, **given)
    same = {name: getattr(stated, name) for name in ("preprocessing", "classes", "mean", "std")}
    return model.replaced(**same, configured=facts["configured"])
