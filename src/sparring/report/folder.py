"""The run folder: locking and claiming it without harm to anything else.

A folder that holds anything is refused, and so is one in which another run is alive. `--overwrite`
removes only the files that runs wrote there. Even then, a run is refused before it begins if it
would replace a file that you wrote or changed, one of its inputs, or the training that made its
model. Between hosts, the lock is as good as the file system's `flock`.
"""

import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.report.names import (
    CHECKPOINT,
    EVENT_FILES,
    EXAMPLES,
    LOCK,
    MODEL,
    MODEL_FILES,
    PATCH_FILES,
    PLAN,
    REPORT,
    SAMPLES,
    WEIGHTS,
)
from sparring.report.written import (
    forget_removed,
    found,
    holds_training,
    record,
    recording,
    refuse_foreign,
    remove,
    written,
)

# Replacing a report must not cost anyone a model or a patch, so only a new one removes these.
_PRODUCTS = {MODEL: (*MODEL_FILES, EVENT_FILES), PATCH_FILES[0]: PATCH_FILES}
_PICTURE_CELL = re.compile(r"[^,;\t\"\r\n]+\.(?:png|jpg)")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`, and list what is written in it.

    The system drops the lock when its process dies. A folder that was made for nothing goes again.
    """
    with ExitStack() as stack:
        try:
            _refuse_file(folder)
            stack.callback(_remove_empty, [p for p in (folder, *folder.parents) if not p.exists()])
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / LOCK, timeout=0)
            lock.acquire()
            stack.callback(_release, lock, folder)
        except Timeout:
            raise InputError(
                f"Another run is writing to {folder}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            if not _has_report(folder):  # a finished run can be read where nothing can write
                raise _unwritable(folder, error) from error
        with recording(folder):
            yield


def _has_report(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / REPORT).is_file()
    return False


def has_progress(folder: Path) -> bool:
    return bool(found(folder, (PLAN, CHECKPOINT)))


def refuse_occupied(folder: Path, *, overwrite: bool = False) -> None:
    _refuse_file(folder)
    if not overwrite and any(path.name != LOCK for path in folder.glob("*")):
        resume = ", --resume to go on with it" if has_progress(folder) else ""
        what = "replace the run in it" if written(folder) else "write beside the files in it"
        raise InputError(
            f"{folder} is not empty. Choose another folder with --out{resume}, "
            f"or pass --overwrite to {what}."
        )


def refuse_losses(folder: Path, writes: Collection[str], inputs: Iterable[Path] = ()) -> None:
    """Refuse a run that would replace a file of the user's, or one that it reads.

    `writes` are glob patterns for all that it may write.
    """
    refuse_foreign(folder, found(folder, writes))
    for parent in {folder / parent for each in writes for parent in Path(each).parents}:
        if parent.is_file():
            refuse_foreign(folder, [parent.relative_to(folder).as_posix()])
    root, replaced = folder.resolve(), _replaced(folder, writes)
    model = {root / name for name in found(folder, MODEL_FILES)}
    lost = {root / name for name in replaced}
    for given in inputs if lost else ():
        path = given.resolve()
        read = model if path == root else {path}
        if path != root and path.is_relative_to(root):
            read |= set(path.rglob("*"))
        if any(name.startswith(EXAMPLES) for name in replaced):
            read |= _pictures_listed_in(path)
        if read & lost or (read & model and holds_training(folder)):
            what = "the training that made its model" if read & model else "its own input"
            raise InputError(f"The run would replace {what}, {given}. Choose another --out.")


def claim_folder(
    folder: Path, *, overwrite: bool, writes: Collection[str] = (), spare: Collection[str] = ()
) -> None:
    """Make a locked folder ready for a run. With `overwrite`, an earlier run's files go."""
    try:
        refuse_occupied(folder, overwrite=overwrite)
        tempfile.TemporaryFile(dir=folder).close()
        # The report and the plan go first, so that a half-cleared folder never passes for a run.
        replaced = _replaced(folder, writes).difference(spare)
        record(folder, [])
        remove(folder, sorted(replaced, key=lambda name: name not in (REPORT, PLAN, MODEL)))
        forget_removed(folder)
    except OSError as error:
        raise _unwritable(folder, error) from error


def model_files(folder: Path) -> list[str]:
    return found(folder, (EVENT_FILES, *MODEL_FILES))


def copy_between_runs(source: Path, folder: Path, names: Iterable[str]) -> None:
    if source.resolve() != folder.resolve():
        for name in names:
            write_atomically(folder / name, (source / name).read_bytes())


def has_model(folder: Path) -> bool:
    return (folder / MODEL).is_file() and (folder / WEIGHTS).is_file()


def refuse_links_out(folder: Path, names: Iterable[str]) -> None:
    """Of files that saving the report would copy."""
    for path in (folder / name for name in names):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is a link that leads out of the run. Put a copy there.")


def check_examples_stay_inside(folder: Path, rows: Iterable[object]) -> None:
    """Refuse a run whose `example` paths, or links among its examples, lead out of it."""
    mend = "Restore the run folder, or run the audit again."
    for example in filter(None, (getattr(row, "example", "") for row in rows)):
        parts = example.split("/")
        if parts[0] != EXAMPLES or ".." in parts or any(mark in example for mark in "\\:\0"):
            raise InputError(
                f"{folder / SAMPLES} names an example outside the run: {example[:80]!r}. {mend}"
            )
    tree, inside = folder / EXAMPLES, folder.resolve() / EXAMPLES
    for path in (tree, *tree.rglob("*")):
        if path.is_symlink() and not path.resolve().is_relative_to(inside):
            raise InputError(f"{path} is a link that leads out of the run's examples. {mend}")


def _replaced(folder: Path, writes: Collection[str]) -> set[str]:
    """The files of an earlier run that this one would remove."""
    kept = [each for name, product in _PRODUCTS.items() if name not in writes for each in product]
    return written(folder).difference(found(folder, kept))


def _pictures_listed_in(table: Path) -> set[Path]:
    if table.suffix.lower() not in (".csv", ".tsv", ".txt") or not table.is_file():
        return set()
    cells = _PICTURE_CELL.findall(table.read_text("utf-8", "replace").replace("\0", ""))
    return {(table.parent / cell.strip().replace("\\", "/")).resolve() for cell in cells}


def _refuse_file(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder. Name a folder with --out.")


def _unwritable(folder: Path, error: OSError) -> InputError:
    cause = error.strerror or error
    return InputError(f"Cannot write to {folder}: {cause}. Choose another folder with --out.")


def _release(lock: BaseFileLock, folder: Path) -> None:
    with suppress(OSError, InputError):
        forget_removed(folder)
    with suppress(OSError):  # while it is held, or this might remove the next run's
        (folder / LOCK).unlink()
    lock.release()


def _remove_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
