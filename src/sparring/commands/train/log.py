"""Telling the user how a training goes: a line for each check, and TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.report.names import EVENT_FILES, TENSORBOARD
from sparring.report.text import percent, printable
from sparring.report.written import found, record
from sparring.training.record import Check

OnCheck = Callable[[Check, str | None], None]


@contextmanager
def logging_checks(
    say: Callable[[str], None], held_out: int, board: Path | None, resumed_from: int | None
) -> Iterator[OnCheck]:
    """`board` is the run folder, if TensorBoard's events are wanted in it."""
    writer = None

    def on_check(check: Check, alarm: str | None) -> None:
        nonlocal writer
        if board is not None and writer is None:  # not sooner: the folder is cleared first
            from torch.utils.tensorboard import SummaryWriter

            before = set(found(board, [EVENT_FILES]))
            # What a killed stretch logged past its last checkpoint is hidden.
            first = 0 if resumed_from is None else resumed_from + 1
            writer = SummaryWriter(str(board / TENSORBOARD), purge_step=first)
            record(board, set(found(board, [EVENT_FILES])) - before)  # it names its own files

        scores = check.metrics | {f"{k} under PGD": v for k, v in check.attacked_metrics.items()}
        every = {"clean": check.clean, "under PGD": check.robust, "proved": check.certified}
        counts = every | {"under noise": check.under_noise} if held_out and not scores else {}
        shares = {name: count for name, count in counts.items() if count is not None}
        losses = {name: loss for name, loss in check.losses.items() if loss is not None}
        figures = [f"{percent(count, held_out)} {name}" for name, count in shares.items()]
        figures += [f"{printable(name)} {score:.3g}" for name, score in scores.items()]
        figures += [f"{printable(name)} loss {loss:.3f}" for name, loss in losses.items()]
        if check.step:
            say(f"Step {check.step:,}: {', '.join(figures)}")
        if alarm:
            say(f"Training has collapsed: {alarm}. The best weights so far are kept.")
        if writer is not None:
            for name, count in shares.items():
                writer.add_scalar(f"held-out accuracy/{name}", count / held_out, check.step)
            for name, score in scores.items():
                writer.add_scalar(f"held-out metrics/{name}", score, check.step)
            for name, loss in losses.items():
                writer.add_scalar(f"loss/{name}", loss, check.step)
            writer.flush()

    try:
        yield on_check
    finally:
        if writer is not None:
            writer.close()
