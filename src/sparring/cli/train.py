"""`sparring train`."""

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


def train(
    model: str,
    data: str,
    /,
    *,
    eps: Annotated[str | None, THREAT] = None,
    norm: Annotated[str, THREAT] = "linf",
    area: Annotated[float | None, THREAT] = None,
    smooth: Annotated[float | None, THREAT] = None,
    certify: Annotated[bool, THREAT] = False,
    recipe: Annotated[str, TRAINING] = "pgd",
    epochs: Annotated[int | None, TRAINING] = None,
    steps: Annotated[int | None, TRAINING] = None,
    attack_steps: flags.AttackSteps = None,
    clean_share: flags.CleanShare = None,
    learning_rate: Annotated[float | None, TRAINING] = None,
    batch_size: Annotated[int | None, TRAINING] = None,
    augment: Annotated[str | None, TRAINING] = None,
    no_average: Annotated[bool, TRAINING] = False,
    freeze: flags.Freeze = None,
    new_head: flags.NewHead = False,
    clip: flags.Clip = None,
    patience: Annotated[int | None, TRAINING] = None,
    of_model: ModelFlags = USUAL_MODEL,
    resize: Annotated[int | None, MODEL] = None,
    test_data: Annotated[str | None, WORK] = None,
    test_limit: Annotated[int | None, WORK] = None,
    run: RunFlags = USUAL_RUN,
    pipeline: Annotated[bool, WORK] = False,
    sync_every: Annotated[int | None, WORK] = None,
    stage_steps: Annotated[str | None, WORK] = None,
    stage_timeout: Annotated[str | None, WORK] = None,
    accumulate: Annotated[int, WORK] = 1,
    precision: Annotated[str, WORK] = "fp32",
    compile: Annotated[bool, WORK] = False,
    checkpoint_every: flags.CheckpointEvery = None,
    resume: flags.Resume = False,
    tensorboard: Annotated[bool, OUTPUT] = False,
    no_images: flags.NoImages = False,
) -> int:
    """Harden a model, or train one, and audit the result.

    Parameters
    ----------
    model
        cnn-small, cnn, resnet, capsules, detector, timm:NAME, hf:REPO, torchvision:NAME,
        FILE.py:factory, or the folder of an earlier run.
    data
        Labelled images, in any form that audit takes. Of splits, the training one.
    eps
        How far an image in [0, 1] may be changed, such as 8/255.
    norm
        linf (the default) or l2.
    area
        For the patch and locator recipes: the share of the image that a patch covers, such as 0.1.
    smooth
        For the noise recipe: the noise's sigma, such as 0.25. By default, the L2 eps.
    certify
        Also try proofs in the audits, as the certified recipe always does.
    recipe
        natural, pgd (the default), trades, fast, generator, patch, locator, certified or noise.
    epochs
        Passes over the data. 12 by default, and more for a small set.
    steps
        Optimiser steps, in place of --epochs.
    learning_rate
        The peak. By default it follows the model's size, and whether it is trained already.
    batch_size
        The whole batch, over all ranks. 128 by default; 8 for a detector.
    augment
        shift, flip, warp, light or zoom, with commas; or none. By default shift, past 40 epochs;
        for a detector, flip, light and zoom.
    no_average
        Keep the weights as they are, not their running average.
    patience
        Stop after this many epochs with no better held-out figure.
    resize
        Bring the shorter side to this, and cut --size from it: anywhere in training, and from the
        centre ever after.
    test_data
        For the final audit. By default DATA's test split, or else a part kept out of training.
    test_limit
        Images in the final audit. 1,000 by default, and fewer for a costly model.
    pipeline
        Give each rank a block of the attack's steps, in place of a share of the batch.
    sync_every
        For --pipeline: steps between sendings of the weights. 1 by default.
    stage_steps
        For --pipeline: each stage's attack steps, such as 3,2. By default by measured cost.
    stage_timeout
        For --pipeline: the silence after which a stage is taken for stuck. 5m by default.
    accumulate
        Take each batch in this many parts, to save memory.
    precision
        fp32 (the default), bf16 or fp16.
    compile
        Use torch.compile.
    tensorboard
        Write TensorBoard's events into the run folder.
    run.out
        The run folder, which is then a MODEL. A new one under runs/ by default.
    """
    given = dict(locals())
    given["average"] = not given.pop("no_average")
    return carry_out("train", given)
