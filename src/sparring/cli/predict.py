"""`sparring predict`."""

from typing import Annotated

from sparring.cli import flags
from sparring.cli.flags import OUTPUT, USUAL_MODEL, USUAL_RUN, WORK, ModelFlags, RunFlags
from sparring.cli.running import carry_out


def predict(
    model: str,
    data: str,
    /,
    *,
    min_score: flags.MinScore = None,
    of_model: ModelFlags = USUAL_MODEL,
    run: RunFlags = USUAL_RUN,
    batch_size: Annotated[int | None, WORK] = None,
    save_pictures: Annotated[bool, OUTPUT] = False,
    no_images: flags.NoImages = False,
) -> int:
    """Write a model's classes or boxes for each image to a CSV file.

    Parameters
    ----------
    model
        A classifier or a detector, in any form that audit takes.
    data
        Images, in any form that audit takes.
    batch_size
        The most images through the model at once.
    save_pictures
        Draw a detector's boxes on every image, under examples/.
    """
    return carry_out("predict", locals())
