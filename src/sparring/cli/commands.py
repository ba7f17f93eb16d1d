"""The commands and their flags. Each is one call, and printing."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Group, Parameter

import sparring
from sparring.cli.folders import is_first_rank, output_folder
from sparring.core.errors import InputError

GATE_MISSED = 1

_Threat = Parameter(group=Group("Threat", sort_key=1))
_Model = Parameter(group=Group("Model", sort_key=2))
_Work = Parameter(group=Group("Data and work", sort_key=3))
_Output = Parameter(group=Group("Output", sort_key=4))


def application() -> App:
    app = App(
        name="sparring",
        help="Find out how easily a vision model is fooled, and make it harder to fool.",
        help_format="markdown",
        version=sparring.__version__,
        default_parameter=Parameter(negative=(), show_default=False),
    )
    app.command(demo, sort_key=0)
    app.command(audit, sort_key=1)
    app.command(compare, sort_key=2)
    return app


def audit(
    model: str,
    data: str,
    /,
    *,
    eps: Annotated[str | None, _Threat] = None,
    norm: Annotated[str, _Threat] = "linf",
    effort: Annotated[str, _Threat] = "standard",
    target: Annotated[str | None, _Threat] = None,
    minimal: Annotated[bool, _Threat] = False,
    rotate: Annotated[float, _Threat] = 0.0,
    shift: Annotated[float, _Threat] = 0.0,
    corruptions: Annotated[bool, _Threat] = False,
    surrogate: Annotated[str | None, _Threat] = None,
    weights: Annotated[str | None, _Model] = None,
    mean: Annotated[str | None, _Model] = None,
    std: Annotated[str | None, _Model] = None,
    size: Annotated[str | None, _Model] = None,
    channels: Annotated[int | None, _Model] = None,
    classes: Annotated[str | None, _Model] = None,
    limit: Annotated[int | None, _Work] = None,
    skip_damaged: Annotated[bool, _Work] = False,
    seed: Annotated[int, _Work] = 0,
    device: Annotated[str | None, _Work] = None,
    batch_size: Annotated[int | None, _Work] = None,
    time_limit: Annotated[str | None, _Work] = None,
    resume: Annotated[bool, _Work] = False,
    config: Annotated[str | None, _Work] = None,
    out: Annotated[Path | None, _Output] = None,
    overwrite: Annotated[bool, _Output] = False,
    save_examples: Annotated[bool, _Output] = False,
    no_images: Annotated[bool, _Output] = False,
    fail_under: Annotated[float | None, _Output] = None,
    json: Annotated[bool, _Output] = False,
) -> int:
    """Measure a classifier's accuracy under attack.

    Parameters
    ----------
    model
        timm:NAME, hf:REPO, torchvision:NAME, FILE.py:factory, an .onnx, .pt2 or TorchScript file,
        a saved folder, cnn-small or cnn.
    data
        A folder of images or of class folders, a CSV, .npz or Parquet file, IDX or CIFAR files,
        FILE.py:factory, or fashion-mnist.
    eps
        How far an image in [0, 1] may be changed, such as 8/255 or 2/255,4/255.
    norm
        linf (the default), l2, l1 or l0.
    effort
        quick, standard (the default) or thorough.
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
    from sparring.cli import terminal
    from sparring.runs.values import seconds

    _require_share(fail_under, "--fail-under")
    if fail_under is not None and eps is None:
        raise InputError("--fail-under compares the robust accuracy at each eps. Give --eps.")
    if out is None and (resume or overwrite):
        raise InputError("--resume and --overwrite need the run folder. Name it with --out.")
    with output_folder(out, "runs/audit") as folder, terminal.working() as screen:
        try:
            report = sparring.audit(
                model,
                data,
                eps,
                norm=norm,
                effort=effort,
                target=target,
                surrogate=surrogate,
                minimal=minimal,
                rotate=rotate,
                shift=shift,
                corruptions=corruptions,
                weights=weights,
                mean=mean,
                std=std,
                size=size,
                channels=channels,
                classes=classes,
                limit=limit,
                skip_damaged=skip_damaged,
                seed=seed,
                device=device,
                batch_size=batch_size,
                time_limit=None if time_limit is None else seconds(time_limit, "--time-limit"),
                out=folder,
                overwrite=overwrite,
                resume=resume,
                save_examples=save_examples,
                images=not no_images,
                distributed=True,
                progress=screen.progress,
            )
        except (KeyboardInterrupt, Exception) as error:
            if screen.has_begun:
                error.add_note(f"To go on, repeat the command with --out {folder} --resume.")
            raise
    terminal.show(report, folder, as_json=json)
    missed = fail_under is not None and terminal.under_gate(report, fail_under)
    return GATE_MISSED if missed else 0


def compare(
    *runs: Path,
    out: Path | None = None,
    overwrite: bool = False,
    fail_drop: float | None = None,
    config: str | None = None,
    json: bool = False,
) -> int:
    """Put audits side by side, paired on the same images.

    Parameters
    ----------
    runs
        Two or more run folders. The first is the baseline.
    out
        The folder for the comparison. A new one under runs/ by default.
    overwrite
        Replace the comparison in --out.
    fail_drop
        Exit with 1 if robust accuracy falls by more than this share, such as 0.02.
    config
        A TOML file of flags.
    json
        Print report.json, and nothing else, on standard output.
    """
    from sparring.cli import terminal

    _require_share(fail_drop, "--fail-drop")
    if out and any(run.resolve() in (out.resolve(), out.resolve() / "report.json") for run in runs):
        raise InputError(f"{out} is one of the runs. Choose another folder with --out.")
    report = sparring.compare(runs)
    with output_folder(out, "runs/compare") as folder:
        if is_first_rank():
            report.save(folder, overwrite=overwrite)
    terminal.show(report, folder, as_json=json)
    missed = fail_drop is not None and terminal.over_drop(report, fail_drop)
    return GATE_MISSED if missed else 0


def demo(
    *,
    out: Path | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str | None = None,
    config: str | None = None,
    json: bool = False,
) -> int:
    """Train a plain and a hardened network, audit both and compare them. Needs no network.

    Parameters
    ----------
    out
        The folder to write. A new one named sparring-demo by default.
    overwrite
        Replace the demo in --out.
    seed
        For training and the attacks. 0 by default.
    device
        cpu, cuda or cuda:N. A GPU by default, if there is one.
    config
        A TOML file of flags.
    json
        Print report.json, and nothing else, on standard output.
    """
    from sparring.cli import terminal

    if not is_first_rank():
        return 0
    out = out or (Path("sparring-demo") if overwrite else None)
    with output_folder(out, "sparring-demo") as folder, terminal.working() as screen:
        from sparring.runs.demo import demo

        report = demo(
            folder, overwrite=overwrite, seed=seed, device=device, progress=screen.progress
        )
    terminal.show(report, folder, as_json=json)
    return 0


def _require_share(value: float | None, flag: str) -> None:
    if value is not None and not 0 <= value <= 1:
        mend = f" For {value:g}%, write {value / 100:g}." if 1 < value <= 100 else ""
        raise InputError(f"{flag} is {value:g}, but it is a share from 0 to 1.{mend}")
