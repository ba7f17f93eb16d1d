"""`--test-part-of`: finding again the images that a training kept for its audit."""

import hashlib

from sparring.commands.leaks import training_of
from sparring.commands.train.record import OwnTestPart
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.data import Images, Source


def described(model: Model, part: Source) -> OwnTestPart:
    images = Images.for_model(model, part, skip_damaged=True)
    digests = "".join(sorted(images.digests(images.indices)))
    sha256 = hashlib.sha256(digests.encode()).hexdigest()
    return OwnTestPart(positions=list(part.positions), sha256=sha256)


def tested_by(origin: object, model: Model, source: Source) -> Source:
    """That training's test part of the source, or all of it if no training is named."""
    if origin is None:
        return source
    if (run := training_of(origin)) is None:
        raise InputError(f"--test-part-of needs the folder of a `sparring train`, not '{origin}'.")
    if (kept := run.test_part) is None:
        raise InputError(
            f"The training in '{origin}' recorded no test part of its own. Drop --test-part-of, "
            "and give images that it has not seen."
        )
    part = source.only(kept.positions)
    if not set(kept.positions) <= set(source.positions) or described(model, part) != kept:
        raise InputError(
            f"{source.name} is not the data that '{origin}' divided. Give the DATA of that "
            "training, with no image added, removed or changed."
        )
    return part
