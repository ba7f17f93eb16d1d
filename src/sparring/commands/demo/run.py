"""`sparring demo`: train a plain and a hardened network, audit both, and compare them."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from sparring.commands.audit.chunks import Progress
from sparring.commands.audit.run import audit
from sparring.commands.compare.report import ComparisonReport
from sparring.commands.compare.run import compare
from sparring.commands.inputs import Location, ModelOptions
from sparring.core.model import Model
from sparring.data import open_source
from sparring.loading import choose_device, save_model
from sparring.report.base import write_report
from sparring.report.folder import claim_folder, locked, refuse_losses, refuse_occupied
from sparring.report.names import JOURNAL_FILES, MODEL_FILES, REPORT_FILES
from sparring.threats import Ball
from sparring.training import fit, recipes

_DATA = "fashion-mnist"
_TRAINED_EPS = 0.1
_AUDITED_EPS = (0.0125, 0.025, 0.05, 0.075, 0.1, 0.125)
_EPOCHS = 14
_NETWORKS = ("plain", "hardened")


def trained(
    *,
    hardened: bool,
    epochs: int = _EPOCHS,
    seed: int = 0,
    device: str | None = "cpu",
    progress: Progress = lambda title, done, total: None,
) -> Model:
    """`cnn-small` after a short training on the bundled sample."""
    source = open_source(_DATA, split="train")
    model = ModelOptions(device=device).open("cnn-small", source, seed)
    choices = recipes.Choices(Ball("linf", _TRAINED_EPS), learning_rate=5e-3, attack_steps=2)
    title = "Training with PGD" if hardened else "Training plainly"
    fit(
        (recipes.pgd if hardened else recipes.natural)(model, choices),
        source,
        epochs=epochs,
        batch_size=64,
        seed=seed,
        progress=lambda _, done, total: progress(title, done, total),
    )
    return model


def demo(
    *,
    out: Location = "sparring-demo",
    overwrite: bool = False,
    seed: int = 0,
    device: str | None = None,
    progress: Progress | None = None,
) -> ComparisonReport:
    """Train a plain and a hardened network on the bundled sample, audit both and compare them.

    `out` gets the comparison, and a folder for each network that is a MODEL and a RUN.
    """
    out, progress = Path(out).expanduser(), progress or (lambda title, done, total: None)
    choose_device(device)
    with locked(out):
        _claim(out, overwrite)
        comparison = _compared(out, seed, device, progress)
        write_report(comparison, out)
    return comparison


def _claim(out: Path, overwrite: bool) -> None:
    """Nothing is removed until all three folders are known to be fit."""
    refuse_occupied(out, overwrite=overwrite)
    refuse_losses(out, REPORT_FILES)
    writes = (*REPORT_FILES, *JOURNAL_FILES, *MODEL_FILES)
    with ExitStack() as stack:
        for name in _NETWORKS:
            stack.enter_context(locked(out / name))
            refuse_losses(out / name, writes)
        for name in _NETWORKS:
            claim_folder(out / name, overwrite=True, writes=writes)
    claim_folder(out, overwrite=True)


def _compared(out: Path, seed: int, device: str | None, progress: Progress) -> ComparisonReport:
    def retitled(name: str, title: str, done: float, total: int) -> None:
        progress(f"{title} the {name} network", done, total)

    reports = {}
    for name in _NETWORKS:
        model = trained(hardened=name == "hardened", seed=seed, device=device, progress=progress)
        with locked(out / name):
            save_model(model, out / name)
        reports[name] = audit(
            out / name,
            _DATA,
            _AUDITED_EPS,
            seed=seed,
            device=device,
            out=out / name,
            overwrite=True,
            progress=partial(retitled, name),
        )
    return compare(reports)
