"""`sparring train`."""

from pathlib import Path
from typing import Annotated

import sparring
from sparring.cli.flags import MODEL, OUTPUT, THREAT, TRAINING, WORK
from sparring.cli.folders import output_folder, resumable
from sparring.runs.values import seconds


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
    attack_steps: Annotated[int | None, TRAINING] = None,
    clean_share: Annotated[float | None, TRAINING] = None,
    learning_rate: Annotated[float | None, TRAINING] = None,
    batch_size: Annotated[int | None, TRAINING] = None,
    augment: Annotated[str | None, TRAINING] = None,
    no_average: Annotated[bool, TRAINING] = False,
    freeze: Annotated[str | None, TRAINING] = None,
    new_head: Annotated[bool, TRAINING] = False,
    clip: Annotated[float | None, TRAINING] = None,
    patience: Annotated[int | None, TRAINING] = None,
    weights: Annotated[str | None, MODEL] = None,
    mean: Annotated[str | None, MODEL] = None,
    std: Annotated[str | None, MODEL] = None,
    size: Annotated[str | None, MODEL] = None,
    resize: Annotated[int | None, MODEL] = None,
    channels: Annotated[int | None, MODEL] = None,
    classes: Annotated[str | None, MODEL] = None,
    test_data: Annotated[str | None, WORK] = None,
    test_limit: Annotated[int | None, WORK] = None,
    limit: Annotated[int | None, WORK] = None,
    skip_damaged: Annotated[bool, WORK] = False,
    seed: Annotated[int, WORK] = 0,
    device: Annotated[str | None, WORK] = None,
    devices: Annotated[int, WORK] = 1,
    pipeline: Annotated[bool, WORK] = False,
    sync_every: Annotated[int | None, WORK] = None,
    stage_steps: Annotated[str | None, WORK] = None,
    stage_timeout: Annotated[str | None, WORK] = None,
    accumulate: Annotated[int, WORK] = 1,
    precision: Annotated[str, WORK] = "fp32",
    compile: Annotated[bool, WORK] = False,
    checkpoint_every: Annotated[int | None, WORK] = None,
    resume: Annotated[bool, WORK] = False,
    config: Annotated[str | None, WORK] = None,
    out: Annotated[Path | None, OUTPUT] = None,
    overwrite: Annotated[bool, OUTPUT] = False,
    tensorboard: Annotated[bool, OUTPUT] = False,
    no_images: Annotated[bool, OUTPUT] = False,
    json: Annotated[bool, OUTPUT] = False,
) -> int:
    """Harden a classifier, or train one, and audit the result.

    Parameters
    ----------
    model
        cnn-small, cnn, resnet, capsules, timm:NAME, hf:REPO, torchvision:NAME, FILE.py:factory, or
        the folder of an earlier run.
    data
        Labelled images, in any form that audit takes. Of splits, the training one.
    eps
        How far an image in [0, 1] may be changed, such as 8/255.
    norm
        linf (the default) or l2.
    area
        For the patch recipe: the share of the image that a patch covers, such as 0.1.
    smooth
        For the noise recipe: the noise's sigma, such as 0.25. By default, the L2 eps.
    certify
        Also try proofs in the audits, as the certified recipe always does.
    recipe
        natural, pgd (the default), trades, fast, generator, patch, certified or noise.
    epochs
        Passes over the data. 12 by default, and more for a small set.
    steps
        Optimiser steps, in place of --epochs.
    attack_steps
        For pgd, trades and patch. 5 by default.
    clean_share
        The share of the loss that comes from unchanged images. 0 by default.
    learning_rate
        The peak. By default it follows the model's size, and whether it is trained already.
    batch_size
        The whole batch, over all ranks. 128 by default.
    augment
        shift, flip or warp, with commas; or none. By default shift, past 40 epochs.
    no_average
        Keep the weights as they are, not their running average.
    freeze
        Weights to leave as they are, such as 'conv1,layer1,*.bias'.
    new_head
        Replace the last layer even if the data's classes are among the model's.
    clip
        The longest that each network's gradient may be.
    patience
        Stop after this many epochs with no better held-out figure.
    weights
        A safetensors or PyTorch file to start from.
    mean
        Subtracted from each channel, such as 0.485,0.456,0.406.
    std
        Divides each channel.
    size
        The model's input: 224, or HEIGHTxWIDTH.
    resize
        Bring the shorter side to this, and cut --size from it: anywhere in training, and from the
        centre ever after.
    channels
        The model's input channels.
    classes
        A file with the model's class names, in order.
    test_data
        For the final audit. By default DATA's test split, or else a part kept out of training.
    test_limit
        Images in the final audit. 1,000 by default, and fewer for a costly model.
    limit
        Use a seeded sample of this many images.
    skip_damaged
        Leave out images that cannot be read, and count them.
    seed
        For new weights, the order of the images and the attacks. 0 by default.
    device
        cpu, cuda or cuda:N. A GPU by default, if there is one.
    devices
        Start this many ranks here: a GPU each, or a share of the cores.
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
    checkpoint_every
        Steps between checkpoints. By default, a minute's worth.
    resume
        Go on with the run in --out.
    config
        A TOML file of flags.
    out
        The run folder, which is then a MODEL. A new one under runs/ by default.
    overwrite
        Replace the run in --out.
    tensorboard
        Write TensorBoard's events into the run folder.
    no_images
        Put no image into any file.
    json
        Print report.json, and nothing else, on standard output.
    """
    flags = dict(locals())
    from sparring.cli import terminal
    from sparring.runs.folders import check_output

    check_output(out, overwrite, resume)
    for own in ("out", "devices", "config", "json", "no_average", "no_images"):
        del flags[own]
    flags["stage_timeout"] = stage_timeout and seconds(stage_timeout, "--stage-timeout")
    with (
        output_folder(out, "runs/train") as folder,
        terminal.working() as screen,
        resumable(folder),
    ):
        report = sparring.train(
            **flags,
            average=not no_average,
            images=not no_images,
            out=folder,
            distributed=True,
            progress=screen.progress,
            log=screen.say,
        )
    terminal.show(report, folder, as_json=json)
    return 0
