"""`sparring audit`."""

from pathlib import Path
from typing import Annotated

import sparring
from sparring.cli.flags import GATE_MISSED, MODEL, OUTPUT, THREAT, WORK, require_share
from sparring.cli.folders import output_folder, resumable
from sparring.core.errors import InputError


def audit(
    model: str,
    data: str,
    /,
    *,
    eps: Annotated[str | None, THREAT] = None,
    norm: Annotated[str, THREAT] = "linf",
    effort: Annotated[str, THREAT] = "standard",
    certify: Annotated[bool, THREAT] = False,
    smooth: Annotated[float | None, THREAT] = None,
    smooth_draws: Annotated[int | None, THREAT] = None,
    smooth_risk: Annotated[float | None, THREAT] = None,
    target: Annotated[str | None, THREAT] = None,
    goal: Annotated[str | None, THREAT] = None,
    min_score: Annotated[float | None, THREAT] = None,
    minimal: Annotated[bool, THREAT] = False,
    rotate: Annotated[float, THREAT] = 0.0,
    shift: Annotated[float, THREAT] = 0.0,
    corruptions: Annotated[bool, THREAT] = False,
    surrogate: Annotated[str | None, THREAT] = None,
    weights: Annotated[str | None, MODEL] = None,
    mean: Annotated[str | None, MODEL] = None,
    std: Annotated[str | None, MODEL] = None,
    size: Annotated[str | None, MODEL] = None,
    channels: Annotated[int | None, MODEL] = None,
    classes: Annotated[str | None, MODEL] = None,
    limit: Annotated[int | None, WORK] = None,
    skip_damaged: Annotated[bool, WORK] = False,
    seed: Annotated[int, WORK] = 0,
    device: Annotated[str | None, WORK] = None,
    devices: Annotated[int, WORK] = 1,
    batch_size: Annotated[int | None, WORK] = None,
    time_limit: Annotated[str | None, WORK] = None,
    resume: Annotated[bool, WORK] = False,
    config: Annotated[str | None, WORK] = None,
    out: Annotated[Path | None, OUTPUT] = None,
    overwrite: Annotated[bool, OUTPUT] = False,
    save_examples: Annotated[bool, OUTPUT] = False,
    no_images: Annotated[bool, OUTPUT] = False,
    fail_under: Annotated[float | None, OUTPUT] = None,
    json: Annotated[bool, OUTPUT] = False,
) -> int:
    """Measure a classifier or a detector under attack.

    Parameters
    ----------
    model
        timm:NAME, hf:REPO, torchvision:NAME, FILE.py:factory, an .onnx, .pt2 or TorchScript file,
        a saved folder, or a built-in network.
    data
        A folder of images or of class folders, a CSV, .npz or Parquet file, IDX, smallNORB or CIFAR
        files, FILE.py:factory, or fashion-mnist.
    eps
        How far an image in [0, 1] may be changed, such as 8/255 or 2/255,4/255.
    norm
        linf (the default), l2, l1 or l0.
    effort
        quick, standard (the default) or thorough.
    certify
        Also prove images robust, under linf or l2. It suits small networks.
    smooth
        Also certify the smoothed classifier in L2, with noise of this sigma, such as 0.25.
    smooth_draws
        For --smooth: noisy copies of each image. 1,000 by default.
    smooth_risk
        For --smooth: the chance that an image's certificate is wrong. 0.001 by default.
    target
        Count only this class, by name or index, as success.
    goal
        Against a detector: any (the default), vanish, relabel, move or appear.
    min_score
        The score from which a detector's box counts. 0.3 by default.
    minimal
        Also find each image's smallest perturbation, which gives the whole curve.
    rotate
        Also try rotations of up to this many degrees.
    shift
        Also try shifts of up to this many pixels.
    corruptions
        Also try noise, blur, brightness, contrast and JPEG, at five strengths.
    surrogate
        A similar MODEL whose gradients are tried too.
    weights
        A safetensors or PyTorch file to load into the model.
    mean
        Subtracted from each channel, such as 0.485,0.456,0.406.
    std
        Divides each channel.
    size
        The model's input: 224, or HEIGHTxWIDTH.
    channels
        The model's input channels.
    classes
        A file with the model's class names, in order.
    limit
        Audit a seeded sample of this many images.
    skip_damaged
        Leave out images that cannot be read, and count them.
    seed
        For the sample and the attacks. 0 by default.
    device
        cpu, cuda or cuda:N. A GPU by default, if there is one.
    devices
        Start this many ranks here: a GPU each, or a share of the cores.
    batch_size
        The most images through the model at once.
    time_limit
        Stop with the answer so far after this long: 90, 90s, 15m or 2h.
    resume
        Go on with the run in --out.
    config
        A TOML file of flags.
    out
        The run folder. A new one under runs/ by default.
    overwrite
        Replace the run in --out.
    save_examples
        Write each example as .npy, and as PNG where that still works.
    no_images
        Put no image into any file.
    fail_under
        Exit with 1 if robust accuracy at any eps is below this share, such as 0.4.
    json
        Print report.json, and nothing else, on standard output.
    """
    flags = dict(locals())
    from sparring.cli import terminal
    from sparring.runs.folders import check_output
    from sparring.runs.values import seconds

    require_share(fail_under, "--fail-under")
    if fail_under is not None and eps is None:
        raise InputError("--fail-under compares the robust accuracy at each eps. Give --eps.")
    check_output(out, overwrite, resume)
    for own in ("out", "devices", "config", "json", "no_images", "fail_under", "time_limit"):
        del flags[own]
    with (
        output_folder(out, "runs/audit") as folder,
        terminal.working() as screen,
        resumable(folder),
    ):
        report = sparring.audit(
            **flags,
            time_limit=None if time_limit is None else seconds(time_limit, "--time-limit"),
            images=not no_images,
            out=folder,
            distributed=True,
            progress=screen.progress,
        )
    terminal.show(report, folder, as_json=json)
    missed = fail_under is not None and terminal.under_gate(report, fail_under)
    return GATE_MISSED if missed else 0
