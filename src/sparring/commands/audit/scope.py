"""What an audit tested and what it did not, for its page and for a model card."""

from collections.abc import Iterator
from typing import Any

import yaml

from sparring.commands.audit.figures import figures_of
from sparring.commands.audit.record import Audit
from sparring.report.documents import as_markdown, escaped, rules_table
from sparring.report.tables import Table
from sparring.report.text import counted, format_eps, printable, short_name
from sparring.report.wording import NORM_NAMES, allowance, everyday_name


def tested(audit: Audit) -> Iterator[str]:
    data, settings = audit.data, audit.settings
    images = counted(audit.samples, "image" if data.labelled else "unlabelled image")
    some = f", of its {data.available:,}" * (audit.samples < data.available)
    grouped = f", also by {' and '.join(map(short_name, settings.group_by))}" * bool(audit.groups)
    yield f"On {images} of {short_name(data.name)}{some}{grouped}."
    if sizes := [eps for eps in settings.eps if eps]:
        codes = {warning.code for warning in audit.warnings}
        access = (
            "can only query the model" if "no-gradients" in codes else "has the model's weights"
        )
        access += f", {settings.queries:,} times an image," if settings.queries else ""
        access += " and has a similar one" * bool(settings.surrogate)
        more = "".join(f", or {format_eps(eps, settings.norm)}" for eps in sizes[1:])
        aim = audit.presentation.restriction(settings.target_name)
        if settings.target is not None and not aim:
            aim = f' to make it answer "{short_name(settings.target_name or "one class")}"'
        may = f"may {allowance(sizes[0], settings.norm)}{more}{aim}"
        yield f"Against an attacker who {access} and {may}. The effort was {settings.effort}."
    if audit.smallest:
        yield "For the smallest change that fools the model on each image."
    if _has_proofs(audit) or audit.smoothed:
        yield "With proofs" + ("." if _has_proofs(audit) else ", for a smoothed copy of the model.")
    if pose := audit.pose:
        yield f"Turned by up to {pose.rotate:g} degrees, and shifted by up to {pose.shift:g} px."
    if audit.corruptions:
        yield f"Under {everyday_name(len(audit.corruptions), settings.imagenet_c)}, at 5 strengths."


def untested(audit: Audit) -> Iterator[str]:
    norm, sizes = audit.settings.norm, [eps for eps in audit.settings.eps if eps]
    if sizes:
        yield f"Eps over {format_eps(sizes[-1], norm)}, and norms other than {NORM_NAMES[norm]}."
    elif not audit.smallest:
        yield "Any attack on the pixels."
    if sizes and not _has_proofs(audit):
        yield "Every possible attack: there is no proof, and a stronger one may find more."
    missing = {"noise, blur and weather": audit.corruptions, "rotations and shifts": audit.pose}
    if names := [name for name, own in missing.items() if not own]:
        yield f"Everyday changes: {'; '.join(names)}."
    if not audit.groups:
        yield "Groups, such as each site or camera."
    yield "Stickers and other physical attacks, poisoned training data, and images unlike these."


def _has_proofs(audit: Audit) -> bool:
    return any(result.eps and result.certified is not None for result in audit.results)


def model_card(audit: Audit, headline: str, tables: list[Table]) -> str:
    """Front matter in the Hub's `model-index` form, and a section for the card's text."""
    metrics: list[dict[str, Any]] = [
        {"type": each.metrics[0], "name": printable(each.title), "value": round(each.value, 6)}
        | ({"args": dict(each.under)} if each.under else {})
        for each in figures_of(audit.as_group(), audit.presentation)
        if each.value is not None
        and not each.under.get("strength")
        and each.metrics != ("unbroken",)
    ]
    data = printable(audit.data.name)
    result = {
        "task": {"type": audit.presentation.hub_task},
        "dataset": {"name": data, "type": data, "revision": audit.data.sha256},
        "metrics": metrics,
    }
    index = {"model-index": [{"name": printable(audit.model.name), "results": [result]}]}
    verdict: list[Table | str] = []
    if policy := audit.policy:
        verdict = [f"{policy.word} {policy.in_words()}.", rules_table(policy)]
    warned = [f"Warning ({each.code}): {each.message}" for each in audit.warnings]
    hashes = {"model": audit.model, "data": audit.data, "policy": policy}
    facts = ", ".join(f"{name} {own.sha256}" for name, own in hashes.items() if own)
    versions = ", ".join(f"{name} {version}" for name, version in audit.versions.items())
    blocks = [
        f"---\n{yaml.safe_dump(index, sort_keys=False, allow_unicode=True)}---\n",
        f"## Robustness\n\n{as_markdown([headline, *verdict, *warned, *tables])}",
        *(
            f"### {title}\n\n" + "".join(f"- {escaped(line)}\n" for line in lines)
            for title, lines in (("Tested", tested(audit)), ("Not tested", untested(audit)))
        ),
        "### Evidence\n",
        as_markdown([f"Run at {audit.created}, with {versions}.", f"SHA-256: {facts}."]),
        *([f"    {printable(audit.command)}\n"] if audit.command else []),
    ]
    return "\n".join(blocks)
