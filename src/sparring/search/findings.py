"""What the self-checks noticed, in plain words."""

from collections.abc import Mapping

from sparring.report.schema import Finding
from sparring.report.text import counted, printable

SURROGATE = "finding/surrogate"  # counted if one was given
NO_PROOFS = "finding/no-proofs/"  # the name of this count ends with the reason

# {images} is the number concerned. A finding about the model as a whole leaves it out.
_MESSAGES = {
    "time-limit": (
        "The time limit ended the search on {images}, counted as inconclusive. "
        "--resume goes on from here."
    ),
    "attack-cut-short": (
        "The time limit ended the attack on {images} early, so the metrics under attack may "
        "look too good, and an eps that it did not reach repeats the one before. --resume begins "
        "these images again, so it may need a longer limit."
    ),
    "proofs-cut-short": (
        "The time limit ended the proofs on {images} that no attack broke, so more may be "
        "provable. --resume goes on from here."
    ),
    "no-gradients": (
        "The audit had no gradients, so only queries could be used. They find less than gradients "
        "do, so every image that they did not break is inconclusive. For a verdict on those, audit "
        "a differentiable version of the model with no --queries.{or_a_surrogate}"
    ),
    "queries-wasted": (
        "Failed requests, or the blanks that fill a fixed batch, took over half of the queries for "
        "{images}, so the attack was weaker than --queries suggests. Raise it."
    ),
    "incomplete-gradients": (
        "The model's scores change in ways that its gradient does not show, as when a branch is "
        "computed outside PyTorch, and the audit could not repair that. {images} stood after "
        "many queries, counted as inconclusive. Audit a differentiable version of the model."
    ),
    "copy-differs": (
        "On {images} the network that was attacked and the model that gives the verdicts disagree, "
        "so a failed attack proves nothing and they are inconclusive. If the model is an exported "
        "file, audit the PyTorch module that it came from."
    ),
    "hidden-scores": (
        "On {images} the model's scores jump where its answer changes, or leave out most classes, "
        "so they do not show how near a mistake is, and none that do were found inside it. They "
        "are inconclusive. Audit the network without the step that changes its scores."
    ),
    "attack-failed": (
        "On {images} the attack could not move the model's scores, or failed even when allowed "
        "to change the image at will. That is a failure of the attack, so they are inconclusive."
    ),
    "queries-beat-gradients": (
        "On {images}, random search got clearly further than gradients did, so the gradients "
        "mislead. These got many more queries; any that still stand are inconclusive."
    ),
    "non-finite-outputs": (
        "On {images} the model returned NaN or infinity, with or without an attack. Such an "
        "output is neither a mistake nor a right answer, so they are inconclusive."
    ),
    "masked-gradients": (
        "The model's own gradient is zero, missing or misleading, as happens with rounding, "
        "compression or a step through NumPy. Ordinary attacks would overstate its robustness. "
        "The audit passed the gradient around that step, and checked the result with queries."
    ),
    "bent-scores": (
        "The model changes its scores in a way that keeps its answers. That can mislead ordinary "
        "attacks, and adds no robustness. The audit attacked the scores from before the change."
    ),
    "non-finite-gradients": (
        "Some of the model's gradients are NaN or infinite. The audit took them from just beside "
        "the point, dropped those that stayed so, and checked the result with queries."
    ),
    "transfer-beats-gradients": (
        "On {images} the surrogate's gradient got clearly further than the model's own, so the "
        "model's gradients mislead. The audit followed the surrogate's there."
    ),
    "votes-beat-gradients": (
        "On {images} attacking the capsules' votes got clearly further than the gradient through "
        "their routing, so the routing masks gradients. The audit attacked the votes there."
    ),
    "saturated-outputs": (
        "The model is so confident on {images} that cross-entropy has no gradient, which stops "
        "many attacks. The audit's objective does not depend on the scale of the scores."
    ),
    "random-model": (
        "The model gives different answers to the same image. Gradients were averaged over its "
        "draws, and an image counts as broken only if its example works on most fresh draws. "
        "The figures may move a little with the batch size."
    ),
    "batch-dependent": (
        "The model's answer for an image depends on the others in its batch, as with BatchNorm "
        "that keeps no statistics. Images were sent through it one at a time."
    ),
    "trace-differs": (
        "On {images} the traced network and the model that gives the verdicts disagree by more "
        "than rounding, so no proof was tried there. If the model is an exported file, audit the "
        "PyTorch module that it came from."
    ),
    "already-the-target": (
        "Left out: {images} of the target class, with none of it to erase, or with no known label."
    ),
}


def findings_in(counts: Mapping[str, int], clean: int) -> list[Finding]:
    """A warning for each code counted under "finding/", the gravest first."""
    findings = []
    advice = "" if counts.get(SURROGATE) else " With --surrogate, fewer queries break more."
    for code, message in _MESSAGES.items():
        count = counts.get(f"finding/{code}", 0)
        # A few very confident answers are ordinary.
        if count > (clean / 2 if code == "saturated-outputs" else 0):
            text = message.format(images=counted(count, "image"), or_a_surrogate=advice)
            findings.append(Finding(code=code, message=text))
    for name in sorted(name for name in counts if name.startswith(NO_PROOFS))[:1]:
        text = (
            f"Nothing could be proved, as {printable(name.removeprefix(NO_PROOFS)[:200])}. The "
            "figures rest on attacks alone. `sparring audit --smooth` certifies a smoothed version "
            "of any classifier."
        )
        findings.append(Finding(code="no-proofs", message=text))
    return findings
