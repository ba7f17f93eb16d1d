"""The options of `verify`."""

from typing import Any

from sparring.options.declaring import Options, argument, like
from sparring.options.policy import PolicyOptions
from sparring.options.shared import BatchOptions, InputOptions


class _Which(Options):
    run: Any = argument("The folder of an audit or a training.")


class VerifyOptions(PolicyOptions, BatchOptions, InputOptions, _Which):
    """Check that a model, its data and the saved examples bear a report out."""

    WITHOUT = ("limit", "seed", "skip_damaged", "out", "overwrite", "resume", "distributed", "log")

    policy: Any = like(PolicyOptions, "policy", help="Also check that this file was its policy.")
