"""`--test-part-of`: finding again the images that a training kept for its audit."""

import hashlib

from sparring.commands.audit.settings import AuditOptions
from sparring.commands.leaks import training_data_of, training_of
from sparring.commands.train.record import OwnTestPart
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.data import Images, Source
from sparring.report.gates import is_leaked


def described(model: Model, part: Source) -> OwnTestPart:
    images = Images.for_model(model, part, skip_damaged=True)
    digests = "".join(sorted(images.digests(images.indices)))
    sha256 = hashlib.sha256(digests.encode()).hexdigest()
    return OwnTestPart(positions=list(part.positions), sha256=sha256)


def named_part(options: AuditOptions) -> OwnTestPart | None:
    if (origin := options.test_part_of) is None:
        return None
    if (run := training_of(origin)) is None:
        raise InputError(f"--test-part-of needs the folder of a `sparring train`, not '{origin}'.")
    mend = "Drop --test-part-of, and give images that the model has not seen."
    if run.test_part is None:
        raise InputError(f"The training in '{origin}' recorded no test part of its own. {mend}")
    if is_leaked(run.audit.data, run.audit.samples):
        raise InputError(f"The test part of '{origin}' holds images that were trained on. {mend}")
    return run.test_part


def only_part(
    kept: OwnTestPart | None, options: AuditOptions, model: Model, source: Source
) -> Source:
    """Those images of the source, or all of it if no training was named."""
    if kept is None:
        return source
    part = source.only(kept.positions)
    if not set(kept.positions) <= set(source.positions) or described(model, part) != kept:
        raise InputError(
            f"{source.name} is not the data that '{options.test_part_of}' divided. Give the DATA "
            "of that training, with no image added, removed, moved or changed."
        )
    # An exported file knows no single image, so the audit itself would not see this leak.
    own = None if model.trained_on else training_data_of(options.weights or options.model)
    if own and own.available == len(source) and own.test_part != kept.sha256:
        raise InputError(
            f"{model.name} is from a training that did not keep these images aside. Give the "
            "folder of its own training as --test-part-of."
        )
    return part
