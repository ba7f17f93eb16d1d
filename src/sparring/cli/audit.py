"""`sparring audit`."""

from typing import Annotated

from sparring.cli import flags
from sparring.cli.flags import OUTPUT, THREAT, USUAL_MODEL, USUAL_RUN, WORK, ModelFlags, RunFlags
from sparring.cli.gates import check_fail_under
from sparring.cli.running import carry_out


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
    goal: flags.Goal = None,
    min_score: flags.MinScore = None,
    minimal: Annotated[bool, THREAT] = False,
    rotate: Annotated[float, THREAT] = 0.0,
    shift: Annotated[float, THREAT] = 0.0,
    corruptions: Annotated[bool, THREAT] = False,
    surrogate: Annotated[str | None, THREAT] = None,
    of_model: ModelFlags = USUAL_MODEL,
    run: RunFlags = USUAL_RUN,
    batch_size: Annotated[int | None, WORK] = None,
    time_limit: Annotated[str | None, WORK] = None,
    resume: flags.Resume = False,
    save_examples: Annotated[bool, OUTPUT] = False,
    no_images: flags.NoImages = False,
    fail_under: Annotated[float | None, OUTPUT] = None,
) -> int:
    """Measure a classifier or a detector under attack.

    Parameters
    ----------
    model
        timm:NAME, hf:REPO, torchvision:NAME, FILE.py:factory, an .onnx, .pt2 or TorchScript file,
        a saved folder, or a built-in network.
    data
        A folder of images or of class folders, a table (CSV), .npz, .npy or Parquet file, IDX,
        smallNORB or CIFAR files, Pascal VOC, COCO or YOLO, FILE.py:factory, or fashion-mnist.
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
    batch_size
        The most images through the model at once.
    time_limit
        Stop with the answer so far after this long: 90, 90s, 15m or 2h.
    save_examples
        Write each example as .npy, and as PNG where that still works.
    fail_under
        Exit with 1 if robust accuracy at any eps is below this share, such as 0.4.
    """
    check_fail_under(fail_under, eps)
    return carry_out("audit", locals())
