"""The run folder: claiming it without harm to anything else, and the files within it."""

import json
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sparring.core.errors import InputError
from sparring.core.files import write_atomically

REPORT = "report.json"
PAGE = "report.html"
SAMPLES = "samples.csv"
CLIENTS = "clients.csv"
BOXES = "boxes.csv"
GALLERY = "gallery.json"
EXAMPLES = "examples"
PROGRESS = "progress"
MODEL = "model.json"
WEIGHTS = "model.safetensors"
ONNX = "model.onnx"
TENSORBOARD = "tensorboard"
PERSONAL = "personal"
CLIENTS_HEADER = ("id", "strategy", "eps", "samples", "clean", "robust", "inconclusive")
# Tables with names so natural that a user's own may have them, and how Sparring's begin.
_TABLES = {CLIENTS: ",".join(CLIENTS_HEADER), BOXES: "index,image,label,name,score,left,top,"}

# The report goes first, so that a half-cleared folder never passes for a finished run.
OWN_NAMES = (REPORT, PAGE, SAMPLES, GALLERY, EXAMPLES, PROGRESS)
# Not among those: replacing a report must not cost anyone a model.
MODEL_NAMES = (WEIGHTS, ONNX, f"{ONNX}.data", TENSORBOARD, MODEL)


def refuse_occupied(folder: Path, *, overwrite: bool = False) -> None:
    """The part of `claim_folder` that changes nothing, and so can come before all else."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder. Name a folder with --out.")
    if not overwrite and any(folder.glob("*")):
        resume = ", --resume to go on with it" if (folder / PROGRESS).is_dir() else ""
        raise InputError(
            f"{folder} is not empty. Choose another folder with --out{resume}, "
            "or pass --overwrite to replace the run in it."
        )


def claim_folder(folder: Path, *, overwrite: bool, spare: Path | None = None) -> None:
    """Make `folder` ready for a run, or say why it cannot be used.

    With `overwrite`, an earlier run's own files are removed, except any that hold `spare`.
    """
    try:
        refuse_occupied(folder, overwrite=overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        _refuse_foreign_examples(folder)
        for name in OWN_NAMES:
            path = folder / name
            if spare is None or not spare.resolve().is_relative_to(path.resolve()):
                _remove(path)
        for name in _TABLES:
            if _is_own_table(folder / name):
                _remove(folder / name)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. "
            "Choose another folder with --out."
        ) from error


def refuse_foreign_table(path: Path) -> None:
    if path.exists() and not _is_own_table(path):
        raise InputError(
            f"{path} was not written by Sparring, and this run would replace it. "
            "Choose another folder with --out."
        )


def model_files(folder: Path) -> list[str]:
    """Of all in a folder with so common a name as `personal`, only the layers are a run's own."""
    layers = folder.glob(f"{PERSONAL}/*/round-*.safetensors")
    return [*(path.relative_to(folder).as_posix() for path in layers), *MODEL_NAMES]


def copy_between_runs(source: Path, folder: Path, names: Iterable[str]) -> None:
    """Copy those of the named files and trees that the run folder `source` has into `folder`."""
    if source.resolve() == folder.resolve():
        return
    # Listed before the first write, as `folder` may lie inside a tree.
    for path in [path for name in names for path in _tree(source / name) if path.is_file()]:
        write_atomically(folder / path.relative_to(source), path.read_bytes())


def has_model(folder: Path) -> bool:
    return (folder / MODEL).is_file() and (folder / WEIGHTS).is_file()


def kind_in(folder: Path) -> str | None:
    """The kind of the finished run that the folder holds, if any."""
    try:
        return str(json.loads((folder / REPORT).read_bytes())["kind"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def holds_training(folder: Path) -> bool:
    """Whether the folder holds a finished training run, whose model files are then its own."""
    return kind_in(folder) in ("train", "federate-train")


def remove_model(folder: Path) -> None:
    """Remove what a training run writes beside its report."""
    for name in model_files(folder):
        _remove(folder / name)
        with suppress(OSError):  # unless they hold anything else
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()


def check_model_stays_inside(folder: Path) -> None:
    """Refuse a run whose model files link out of it, as saving the report copies them."""
    for path in (path for name in model_files(folder) for path in _tree(folder / name)):
        if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is a link that leads out of the run. Put a copy there.")


def check_examples_stay_inside(folder: Path, examples: Iterable[str]) -> None:
    """Refuse a run whose `example` paths, or links among its examples, lead out of it."""
    mend = "Restore the run folder, or run the audit again."
    for example in examples:
        parts = example.split("/")
        if parts[0] != EXAMPLES or ".." in parts or any(mark in example for mark in "\\:\0"):
            raise InputError(
                f"{folder / SAMPLES} names an example outside the run: {example[:80]!r}. {mend}"
            )
    tree, inside = folder / EXAMPLES, folder.resolve() / EXAMPLES
    for path in _tree(tree):
        if path.is_symlink() and not path.resolve().is_relative_to(inside):
            raise InputError(f"{path} is a link that leads out of the run's examples. {mend}")


def _refuse_foreign_examples(folder: Path) -> None:
    # Many projects have a folder of this name, and `--out . --overwrite` must not eat it.
    if (folder / REPORT).exists() or (folder / PROGRESS).exists():
        return
    for path in (folder / EXAMPLES).rglob("[!.]*"):
        if path.is_file() and path.suffix != ".npy" and not path.with_suffix(".npy").exists():
            raise InputError(
                f"{path} was not written by Sparring, and --overwrite would remove it. "
                "Choose another folder with --out."
            )


def _is_own_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(100).startswith(_TABLES[path.name].encode())


def _tree(path: Path) -> list[Path]:
    return [path, *path.rglob("*")]


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
