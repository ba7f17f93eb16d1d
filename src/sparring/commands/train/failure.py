"""Whether a hardening worked, and if not, why."""

from collections.abc import Iterator
from typing import NamedTuple

from sparring.commands.audit.record import Audit
from sparring.commands.train.record import Training
from sparring.options.training import WITHOUT_EPS
from sparring.report.text import counted, format_eps

_LITTLE = 0.2  # of the clean figure, that is left under attack
_GAIN = 0.05  # the least share that counts as a difference
_FEW_STEPS = 200
_LOW_LOSS = 0.35  # of the highest: the training's own attack has been beaten


class Failure(NamedTuple):
    cause: str
    advice: str


def failure_of(training: Training) -> Failure | None:
    """None also where the run did not set out to harden, or has no figure to tell by."""
    settings = training.settings
    before, after = _figures(training.before), _figures(training.audit)
    if settings.recipe in WITHOUT_EPS or not (settings.eps and before and after):
        return None
    (_, was), (clean, held) = before, after
    commonest = max((each.samples for each in training.audit.classes), default=0)
    # One answer for every image is robust on all of that class.
    is_guessing = (
        training.audit.presentation.has_classes
        and commonest < (1 - 2 * _GAIN) * training.audit.samples
        and clean <= commonest / training.audit.samples
    )
    if held > _LITTLE * clean and held > was - _GAIN and not is_guessing:
        return None
    return next(_causes(training, is_guessing))


def _figures(audit: Audit) -> tuple[float, float] | None:
    """With no attack and under it, from 0 to 1. An inconclusive image may have held."""
    clean, attacked = audit.every_view()[0], audit.every_view()[-1]
    lead = audit.presentation.lead(clean.metrics)
    if lead and lead.scale != "free" and lead.higher_is_better:
        figures = clean.metrics[lead.name], attacked.metrics.get(lead.name)
    else:
        figures = clean.right or 0.0, attacked.right
    return None if figures[1] is None else (figures[0], figures[1])


def _causes(training: Training, is_guessing: bool) -> Iterator[Failure]:
    """The likeliest first."""
    settings = training.settings
    smaller = f"--eps {format_eps(settings.eps / 2, settings.norm)}"
    losses = [loss for check in training.checks if (loss := check.losses.get("model"))]
    if training.steps < _FEW_STEPS:
        verb = "is" if training.steps == 1 else "are"
        cause = f"{counted(training.steps, 'step')} of training {verb} probably too few"
        yield Failure(cause, f"--steps {5 * _FEW_STEPS}")
    if losses and 0 < losses[-1] < _LOW_LOSS * max(losses) and not is_guessing:
        steps = max(7, 2 * (settings.attack_steps or 0))
        cause = "the training loss fell, so it probably learnt only its own images and attack"
        yield Failure(cause, f"--recipe pgd --attack-steps {steps}, or more images")
    if settings.freeze:
        yield Failure("the layers that --freeze keeps are probably too easy to fool", "fewer")
    cause = "eps is probably more than this network can withstand on these images"
    yield Failure(cause, f"{smaller}, or a larger network")
