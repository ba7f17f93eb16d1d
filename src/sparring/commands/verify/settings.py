"""The options of `verify`."""

from typing import Any

from sparring.commands.audit.settings import AuditOptions
from sparring.options.declaring import Options, argument, like
from sparring.options.policy import PolicyOptions
from sparring.options.shared import BatchOptions, InputOptions


class _Which(Options):
    run: Any = argument("The folder of an audit or a training.")


class VerifyOptions(PolicyOptions, BatchOptions, InputOptions, _Which):
    """Check that a model, its data and the saved examples bear a report out."""

    WITHOUT = ("limit", "seed", "skip_damaged", "out", "overwrite", "resume", "distributed", "log")

    test_part_of: Any = like(AuditOptions, "test_part_of")
    policy: Any = like(PolicyOptions, "policy", help="Also check that this file was its policy.")
