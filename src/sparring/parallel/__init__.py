"""Work shared between devices. `Runner` keeps a row of `Stage`s busy on different batches."""

from sparring.parallel.runner import Runner, Stage

__all__ = ["Runner", "Stage"]
