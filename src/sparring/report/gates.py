"""Whether a run's figures mean what they say, so that a gate may pass on them."""

from collections.abc import Iterator, Sequence

from sparring.report.schema import DataFacts, Finding
from sparring.report.text import counted

LEAK = "tested-on-training-data"
# The warning under which a metric under attack may be far from its worst, and why it cannot pass.
NO_GRADIENTS, QUERIED = "no-gradients", "the model could only be queried"
_STRAY_COPIES = 0.01  # of the images: public test sets repeat a few training images


def leak_warnings(copies: int, samples: int) -> list[Finding]:
    message = (
        f"{copies:,} of {counted(samples, 'test image')} {'is' if copies == 1 else 'are'} also "
        "among the training images, so the figures are too good."
    )
    return [Finding(code=LEAK, message=message)] if copies else []


def is_leaked(data: DataFacts, samples: int) -> bool:
    return data.trained_on > _STRAY_COPIES * samples


def obstacles(data: DataFacts, samples: int, warnings: Sequence[Finding]) -> Iterator[str]:
    """Each reason why no gate can pass, with its mend."""
    codes = {warning.code for warning in warnings}
    if not samples or "cut-short" in codes:
        yield "a run did not reach every image. Finish it with --resume"
    if not (data.labelled or data.no_labels):
        yield (
            "the model was scored against its own answers. Give labels, or say with --no-labels "
            "that there are none"
        )
    if is_leaked(data, samples):
        seen = f"{data.trained_on:,} of the {counted(samples, 'image')}"
        yield f"the model was trained on {seen}. Audit it on others"
    elif LEAK in codes and not data.trained_on:  # which of them is not known
        yield "the model was trained on this data. Audit it on other images"
