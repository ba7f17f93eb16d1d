"""`sparring demo`: train a plain and a hardened network, audit both, and compare them."""

from collections.abc import Collection
from contextlib import ExitStack

from sparring.commands.audit.report import AuditReport
from sparring.commands.audit.run import audit
from sparring.commands.calls import with_keywords
from sparring.commands.compare.report import ComparisonReport
from sparring.commands.compare.run import compare
from sparring.commands.demo.settings import DemoOptions
from sparring.commands.inputs import open_model
from sparring.commands.run import Run
from sparring.core.model import Model
from sparring.data import open_source
from sparring.loading import choose_device, save_model
from sparring.options.shared import Progress
from sparring.report.folder import claim_folder, locked, refuse_losses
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
    model = open_model("cnn-small", source, seed, device=device)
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


@with_keywords(DemoOptions)
def demo(options: DemoOptions) -> ComparisonReport:
    """Train a plain and a hardened network on the bundled sample, audit both and compare them.

    `out` gets the comparison, and a folder for each network that is a MODEL and a RUN.
    """
    return DemoRun(options).carry_out()


class DemoRun(Run[DemoOptions, ComparisonReport]):
    def writes(self) -> Collection[str]:
        return REPORT_FILES

    def prepare(self) -> None:
        choose_device(self.options.device)

    def work(self) -> ComparisonReport:
        writes = (*REPORT_FILES, *JOURNAL_FILES, *MODEL_FILES)
        with ExitStack() as stack:  # nothing is removed until all folders are known to be fit
            for name in _NETWORKS:
                stack.enter_context(locked(self.home / name))
                refuse_losses(self.home / name, writes)
            for name in _NETWORKS:
                claim_folder(self.home / name, overwrite=True, writes=writes)
        claim_folder(self.home, overwrite=True)
        return compare({name: self._audited(name) for name in _NETWORKS})

    def _audited(self, name: str) -> AuditReport:
        def retitled(title: str, done: float, total: int) -> None:
            self.progress(f"{title} the {name} network", done, total)

        folder, seed, device = self.home / name, self.options.seed, self.options.device
        hardened = name == "hardened"
        model = trained(hardened=hardened, seed=seed, device=device, progress=self.progress)
        with locked(folder):
            save_model(model, folder)
        shared = {"seed": seed, "device": device, "progress": retitled}
        return audit(folder, _DATA, _AUDITED_EPS, out=folder, overwrite=True, **shared)
