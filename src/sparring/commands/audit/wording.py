"""What an audit found, in words for someone outside the field."""

from sparring.commands.audit.proof_wording import proof_clause
from sparring.commands.audit.query_wording import query_clause
from sparring.commands.audit.record import Audit
from sparring.report.schema import Result
from sparring.report.text import counted, format_eps, percent, short_name
from sparring.report.wording import CUT_SHORT, allowance, concluded
from sparring.tasks.presentation import Metric


def is_cut_short(audit: Audit) -> bool:
    return any(warning.code in CUT_SHORT for warning in audit.warnings)


def attacked_results(audit: Audit) -> list[Result]:
    """The results without the one at eps 0, which only repeats the clean accuracy."""
    return [result for result in audit.results if result.eps > 0]


def doubts_about(audit: Audit) -> list[str]:
    """Why the audit is incomplete, if it is."""
    unsettled = max((result.inconclusive for result in audit.results), default=0)
    doubts = ["it was cut short"] if is_cut_short(audit) else []
    if unsettled:
        doubts.append(f"{counted(unsettled, 'image')} inconclusive, and not counted as robust")
    return doubts


def audit_headline(audit: Audit) -> str:
    """The finding in one sentence. Any doubt comes first, before any figure."""
    if audit.samples == 0:
        return "No images were audited."
    task, images = audit.presentation, counted(audit.samples, "image")
    if queried := query_clause(audit):
        lead, cut = task.lead(audit.metrics), ["it was cut short"] * is_cut_short(audit)
        if lead:
            queried += f"; the {task.noun}'s {lead.title} is {lead.text(audit.metrics)} with no "
            queried += f"attack, and {lead.text(attacked_results(audit)[0].metrics)} under it"
        elif audit.data.labelled:
            queried += f"; with no attack {_clean(audit)}"
        return concluded(queried, "This audit", cut)
    if lead := task.lead(audit.metrics):
        against = "" if audit.data.labelled else ", against its own answers,"
        sentence = f"on {images} the {task.noun}'s {lead.title}{against} is "
        sentence += lead.text(audit.metrics) + metric_under_attack(audit, lead)
    elif audit.clean == 0:
        verb = "gets none of {} right" if audit.data.labelled else "answers for none of {}"
        return f"The model {verb.format(images)} with no attack, so there was nothing to attack."
    else:
        sentence = _under_attack(audit) if attacked_results(audit) else _under_other_measures(audit)
    first = next(iter(audit.views()[1:]), None)
    broken = sum(result.broken for result in attacked_results(audit)[:1])
    sentence += task.remark(first, broken) + proof_clause(audit)
    return concluded(sentence, "This audit", doubts_about(audit))


def metric_under_attack(audit: Audit, lead: Metric) -> str:
    """Follows the metric's value with no attack."""
    for result in attacked_results(audit):
        only = audit.presentation.restriction(audit.settings.target_name)
        may = allowance(result.eps, result.norm)
        return f", and {lead.text(result.metrics)} when an attacker may {may}{only}"
    if spoilt := [
        (each, tally.name) for tally in audit.corruptions or () for each in tally.metrics
    ]:
        metrics, name = max(spoilt, key=lambda each: lead.fall(audit.metrics, each[0]))
        return f", and {lead.text(metrics)} under the worst corruption ({short_name(name)})"
    return ""


def _under_attack(audit: Audit) -> str:
    results = attacked_results(audit)
    first, last = results[0], results[-1]
    held = percent(first.robust, audit.samples)
    may = f"may {allowance(first.eps, first.norm)}"
    images = counted(audit.samples, "image")
    at_last = ""
    if last is not first and first.robust:
        at_last = f" ({percent(last.robust, audit.samples)} at {format_eps(last.eps, last.norm)})"
    # With images unsettled, the count is neither a ceiling nor a verdict on the rest.
    settled = not is_cut_short(audit) and not any(result.inconclusive for result in results)
    is_targeted = audit.settings.target is not None

    if settled and not is_targeted and first.robust < audit.clean:
        bound = f"at most {held}" if first.robust else "none"
        if not audit.data.labelled:
            return (
                f"the model keeps its own answer on {bound} of {images} (which have no labels) "
                f"when an attacker {may}{at_last}"
            )
        return f"{_clean(audit)}, but {bound} when an attacker {may}{at_last}"

    aim = ""
    if is_targeted:
        target = audit.settings.target_name or f"class {audit.settings.target}"
        aim = f' to make it answer "{short_name(target)}"'
    outcome = f"held against an attacker who {may}{aim}{at_last}"
    if not settled:
        outcome = f"were seen to hold against an attacker who {may}{aim}{at_last}"
    if not audit.data.labelled:
        return f"the model's own answers on {held} of {images} (which have no labels) {outcome}"
    return f"{_clean(audit)}, and {held} {outcome}"


def _under_other_measures(audit: Audit) -> str:
    findings = []
    if audit.pose:
        findings.append(f"{percent(audit.pose.robust, audit.samples)} in their worst pose")
    if audit.corruptions:
        worst = min(audit.corruptions, key=lambda tally: min(tally.correct))
        share = percent(min(worst.correct), audit.samples)
        findings.append(f"{share} under the worst corruption ({short_name(worst.name)})")
    if audit.data.labelled:
        sentence = ", ".join([_clean(audit), *findings[:-1]])
        sentence += f", and {findings[-1]}" if findings else ""
    elif findings:
        images = counted(audit.samples, "unlabelled image")
        sentence = f"of {images}, the model keeps its own answer on {' and '.join(findings)}"
    else:
        sentence = f"the model answers for {counted(audit.clean, 'unlabelled image')}"

    if audit.smallest is None:
        return sentence
    which = "those it gets right" if audit.data.labelled else "them"
    if audit.smallest.median is None:
        return f"{sentence}; attacks found a way to fool it on {audit.smallest.found:,} of {which}"
    may = allowance(audit.smallest.median, audit.settings.norm)
    return f"{sentence}; an attacker who may {may} fools it on half of {which}"


def _clean(audit: Audit) -> str:
    share = percent(audit.clean, audit.samples)
    return f"the model gets {share} of {counted(audit.samples, 'image')} right"
