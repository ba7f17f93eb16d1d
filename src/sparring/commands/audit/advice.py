"""What to do next, from an audit's own findings."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sparring.commands.audit.record import Audit
from sparring.commands.audit.settings import AuditOptions
from sparring.commands.audit.wording import attacked_results, is_cut_short
from sparring.commands.calls import command_line
from sparring.commands.train.settings import TrainOptions
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.loading.trainable import is_trainable
from sparring.options.shared import DataOptions, ModelOptions, TaskOptions
from sparring.report.gates import obstacles
from sparring.report.policy import Outcome
from sparring.report.schema import Advice
from sparring.report.text import counted, format_eps, short_name
from sparring.training.losses import require_own_loss

_SHOWN = 3
_UNDER_ATTACK = ("robust", "certified", "unbroken")
_FEWEST_TO_TRAIN = 50  # images


def advice_on(audit: Audit, options: AuditOptions, model: Model) -> list[Advice]:
    """The most pressing first."""
    return [*dict.fromkeys(_advice(audit, options, model))][:_SHOWN]


def _advice(audit: Audit, options: AuditOptions, model: Model) -> Iterator[Advice]:
    def again(message: str, **changes: Any) -> Advice:
        return Advice(message=message, command=command_line("audit", options.replaced(**changes)))

    results, codes = attacked_results(audit), {warning.code for warning in audit.warnings}
    missed = audit.policy.missed if audit.policy else []
    if is_cut_short(audit):
        resume = "To keep the work done so far, add --resume, and this run's folder as --out."
        yield again(f"Finish the audit, which the time limit cut short. {resume}", time_limit=None)
        return
    for obstacle in obstacles(audit.data, audit.samples, audit.warnings):
        yield Advice(message=f"No policy can pass, as {obstacle}.")
    if "near-chance" in codes:
        message = (
            "The model is no better than guessing. Check its weights, --mean, --std and labels."
        )
        yield Advice(message=message)
        return
    if unsettled := max((each.inconclusive for each in results), default=0):
        yield Advice(
            message=f"Settle the {counted(unsettled, 'inconclusive image')}, as the warnings say. "
            "Until then, none of them counts as robust, and a rule can only count them as unbroken."
        )
    for rule in missed:
        if rule.more_images and _is_within_limits(rule):
            sizes = (each.samples for each in audit.groups if each.value == rule.group)
            size = min(filter(None, sizes), default=audit.samples)
            wanted = audit.samples * (size + rule.more_images) // size + 1
            message = f"'{short_name(rule.name)}' needs about {wanted:,} images in all to be sure."
            if wanted <= audit.data.available:
                yield again(f"{message} Audit that many.", limit=wanted)
            else:
                yield Advice(message=f"{message} The data has {audit.data.available:,}: add more.")
        elif rule.value is None and rule.group is not None and options.limit:
            yield again(f"Audit all the images, to reach '{short_name(rule.group)}'.", limit=None)
    if (eps := _weak_at(audit, missed)) is not None:
        yield _hardening(audit, options, model, eps)
    for group in [each for each in audit.groups if each.behind][:1]:
        name = f"{short_name(group.column)} '{short_name(group.value)}'"
        yield Advice(
            message=f"Find out how the images of {name} differ, and train on more like them."
        )
    for rule in (each for each in missed if each.corruption and each.value is not None):
        yield Advice(message=f"For '{short_name(rule.name)}', train on images with such damage.")
    if results and not unsettled:
        first, last = results[0], results[-1]
        smaller = max(first.eps // 4, 1) if first.norm == "l0" else first.eps / 4
        if first.broken and not first.robust and smaller < first.eps:
            message = "No image held. Find how small a change is enough."
            yield again(message, eps=[smaller], policy=None, fail_under=None)
        elif audit.settings.effort == "quick" and first.robust and not missed:
            yield again(
                "The search was a quick one. Confirm it with more effort.", effort="standard"
            )
        elif (
            last.robust and not (last.broken or missed) and (last.norm != "linf" or last.eps < 0.5)
        ):
            message = "No image was broken. Find where the model gives way."
            yield again(message, eps=[2 * last.eps], policy=None, fail_under=None)
    if audit.policy is None:
        yield Advice(message="Fix the limits in a policy file, and give it as --policy to decide.")
    elif audit.policy.passed and results and not (options.save_examples or options.no_images):
        yield again("Keep the examples, for another person to verify.", save_examples=True)
    if not (options.corruptions or options.queries):  # whose cap may not have room for them
        yield again("Measure everyday damage too: noise, blur and weather.", corruptions=True)


def _weak_at(audit: Audit, missed: list[Outcome]) -> float | None:
    """The eps of a rule that is missed by broken images; with no policy, where half are."""
    results = [each for each in attacked_results(audit) if each.broken > each.inconclusive]
    if audit.policy is None:
        return next((each.eps for each in results if 2 * each.broken > audit.clean), None)
    for rule in missed:
        is_attacked = rule.eps or (rule.metric in _UNDER_ATTACK and not rule.corruption)
        if results and is_attacked and not _is_within_limits(rule):
            return rule.eps or results[-1].eps
    return None


def _is_within_limits(rule: Outcome) -> bool:
    """Whether something other than its figure itself made the rule fail."""
    limits = [each for each in (rule.min, rule.value, rule.max) if each is not None]
    return limits == sorted(limits)


def _hardening(audit: Audit, options: AuditOptions, model: Model, eps: float) -> Advice:
    message = f"Harden the model at {format_eps(eps, audit.settings.norm)}"
    try:
        require_own_loss(model, "pgd")
    except InputError:
        return Advice(message=f"{message}, in the code that trained it or with your own recipe.")
    if not is_trainable(model):
        return Advice(message=f"{message}: give the train command the network that it came from.")
    if audit.data.labelled and audit.data.available >= _FEWEST_TO_TRAIN:
        names = {*ModelOptions.offered(), *DataOptions.offered(), *TaskOptions.offered()}
        names |= {"model", "data", "norm", "seed", "skip_damaged", "no_images"}
        given = {name: getattr(options, name) for name in names & options.model_fields_set}
        with suppress(InputError):
            return Advice(
                message=f"{message}. This trains on the data's training split, or else holds a "
                "part out. If you have other images to train on, name those.",
                command=command_line("train", TrainOptions.checked(**given, eps=eps)),
            )
    return Advice(message=f"{message}, with the train command on labelled images, in Linf or L2.")
