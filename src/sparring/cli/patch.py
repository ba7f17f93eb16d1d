"""`sparring patch`."""

from typing import Annotated

from sparring.cli import flags
from sparring.cli.flags import (
    MODEL,
    OUTPUT,
    THREAT,
    TRAINING,
    USUAL_MODEL,
    USUAL_RUN,
    WORK,
    ModelFlags,
    RunFlags,
)
from sparring.cli.running import carry_out


def patch(
    model: str,
    data: str,
    /,
    *,
    area: Annotated[str | None, THREAT] = None,
    target: Annotated[str | None, THREAT] = None,
    patch: Annotated[str | None, THREAT] = None,
    shape: Annotated[str | None, THREAT] = None,
    mask: Annotated[str | None, THREAT] = None,
    rotate: Annotated[float, THREAT] = 22.5,
    scale: Annotated[float, THREAT] = 0.0,
    tilt: Annotated[float, THREAT] = 0.0,
    region: Annotated[str | None, THREAT] = None,
    physical: Annotated[bool, THREAT] = False,
    false_alarms: Annotated[float | None, THREAT] = None,
    locator: Annotated[str | None, THREAT] = None,
    goal: flags.Goal = None,
    min_score: flags.MinScore = None,
    budget: Annotated[int | None, TRAINING] = None,
    loss: Annotated[str | None, TRAINING] = None,
    confidence: Annotated[float | None, TRAINING] = None,
    learning_rate: Annotated[float | None, TRAINING] = None,
    batch_size: Annotated[int | None, TRAINING] = None,
    others: Annotated[str | None, MODEL] = None,
    of_model: ModelFlags = USUAL_MODEL,
    test_data: Annotated[str | None, WORK] = None,
    test_limit: Annotated[int | None, WORK] = None,
    run: RunFlags = USUAL_RUN,
    checkpoint_every: flags.CheckpointEvery = None,
    resume: flags.Resume = False,
    print_cm: Annotated[float, OUTPUT] = 10.0,
    no_images: flags.NoImages = False,
) -> int:
    """Make a sticker that fools a model, and measure how often it does.

    Parameters
    ----------
    model
        A classifier or a detector, in any form that audit takes.
    data
        Images, in any form that audit takes. Of splits, the training one; with --patch, the test.
    area
        The share of the image that the patch covers, such as 0.1, or several with commas.
    target
        The class that the model should answer, by name or index. By default, any wrong one.
    patch
        Score this PNG, and train nothing.
    shape
        disc (the default), square, or a rectangle's WIDTH:HEIGHT.
    mask
        A picture of the patch's outline: white on black, or opaque on transparent.
    rotate
        Degrees by which the patch may turn either way. 22.5 by default.
    scale
        The share by which its sides may be longer or shorter, such as 0.2.
    tilt
        Degrees by which it may face away from the camera.
    region
        Where it may lie, as LEFT,TOP,RIGHT,BOTTOM in shares, such as 0,0.5,1,1.
    physical
        Add light, blur and noise, and keep the patch smooth and printable.
    false_alarms
        Turn on a capsule network's patch alarm, at this share of false alarms, such as 0.05.
        The patch is then trained to evade it too.
    locator
        Put the model behind this patch locator: the folder of train --recipe locator.
    budget
        Image gradients for each area. 4,000 by default.
    loss
        ce (the default), margin, or own for the loss that the model is trained with.
    confidence
        For margin: the lead in the scores that is enough. By default none is.
    learning_rate
        At the start, in pixel values from 0 to 1. By default it follows the number of steps.
    batch_size
        The whole batch, over all ranks. By default it follows the budget.
    others
        Further models to fool at once, with commas. They need the same classes.
    test_data
        To score on. By default DATA's test split, or else a part kept out of training.
    test_limit
        Images to score on. 1,000 by default; with --patch, all.
    print_cm
        The patch's width in the PDF, in centimetres. 10 by default.
    """
    return carry_out("patch", locals())
