"""The list of the files that runs wrote in a folder, which are all that a run may remove.

Each line is JSON: the format, a name with a checksum, or a name alone for any content. A line is
appended before its file is written, so ranks and workers can share the list, and a killed run
leaves no file out of it.
"""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, Any

from sparring.core.errors import InputError
from sparring.core.files import watching, write_atomically
from sparring.report import names
from sparring.report.names import WRITTEN

_FORMAT = 1
_HEADER = {"format": _FORMAT}
_END = 2**16  # bytes at each end of a file, which with its size make its checksum
_TABLES = {names.SAMPLES: b"index,", names.BOXES: b"index,", names.CLIENTS: b"id,strategy,"}


def written(folder: Path, among: Collection[str] | None = None) -> set[str]:
    """The names within `folder` of runs' files, less any that the user has changed or replaced."""
    if not (folder / WRITTEN).is_file():
        shown = found(folder, _shown_by_its_files(folder))
        return {name for name in shown if _begins_as_ours(folder / name, _TABLES.get(name))}
    return {
        name
        for name, checksums in _listed(folder).items()
        if (among is None or name in among) and _is_one_of(folder / name, checksums)
    }


def found(folder: Path, patterns: Iterable[str]) -> list[str]:
    """The names within `folder` that match the glob patterns."""
    return [path.relative_to(folder).as_posix() for each in patterns for path in folder.glob(each)]


def record(folder: Path, new: Iterable[str | tuple[str, str]]) -> None:
    first = [] if (folder / WRITTEN).is_file() else [_HEADER, *sorted(written(folder))]
    with (folder / WRITTEN).open("ab") as file:
        file.write(_lines([*first, *new]).encode())


def recording(folder: Path) -> AbstractContextManager[None]:
    """List each file that `write_atomically` writes in `folder`, and let it replace no other."""
    settled = {WRITTEN}

    def before_write(name: str, content: bytes) -> None:
        if name in settled:
            return
        refuse_foreign(folder, [name])
        # Progress that is damaged must give way to --overwrite.
        if name == names.OUTPUTS or name.startswith(f"{names.PROGRESS}/"):
            record(folder, [name])
            settled.add(name)
        else:
            record(folder, [(name, _checksum(io.BytesIO(content)))])

    return watching(folder, before_write)


def refuse_foreign(folder: Path, wanted: Iterable[str]) -> None:
    """Refuse to write files of these names if any is there, and no run wrote it."""
    there = {name for name in wanted if os.path.lexists(folder / name)}
    if there and (foreign := there - written(folder, there)):
        raise InputError(
            f"{folder / min(foreign)} was not written by Sparring as it stands, and this run "
            "would replace it. Move it, or choose another folder with --out."
        )


def remove(folder: Path, own: Iterable[str]) -> None:
    """Remove files, what a killed write left of them, and any folder that is then empty."""
    root, paths = folder.resolve(), _inside(folder, own)
    for path in paths:
        if path.is_file() or path.is_symlink():
            path.unlink()
    remove_partial(paths)
    for parent in {path.parent for path in paths}:
        with suppress(OSError):
            while parent.resolve() != root:
                parent.rmdir()
                parent = parent.parent


def _inside(folder: Path, listed: Iterable[str]) -> list[Path]:
    """The list may come from anyone, so neither `..` nor a link is followed out of the folder."""
    root, paths = folder.resolve(), [folder / name for name in listed]
    parents = {path.parent for path in paths}
    inside = {parent for parent in parents if parent.resolve().is_relative_to(root)}
    return [path for path in paths if path.parent in inside]


def remove_partial(paths: Iterable[Path]) -> None:
    """Remove what killed writes of these files left beside them."""
    own = set(paths)
    for parent in {path.parent for path in own}:
        for partial in parent.glob(".*.*.partial"):
            if parent / partial.name[1:].rsplit(".", 2)[0] in own:
                partial.unlink()


def forget_removed(folder: Path) -> None:
    """Drop the names whose files are gone, as the user may come to have files of those names.

    What killed writes left goes too, as nothing else would once their files are written again.
    """
    if (folder / WRITTEN).is_file():
        listed = _listed(folder)
        kept = {name for name in listed if os.path.lexists(folder / name)}
        if kept == {names.OUTPUTS}:  # of a run that was refused as it began
            kept.clear()
        remove_partial(_inside(folder, [*kept, WRITTEN]))
        remove(folder, listed.keys() - kept)
        if not kept:
            (folder / WRITTEN).unlink()
        elif len(kept) < len(listed):
            entries = [
                (name, each) if each else name for name in sorted(kept) for each in listed[name]
            ]
            write_atomically(folder / WRITTEN, _lines([_HEADER, *entries]))


def stored(path: Path) -> dict[str, Any]:
    """The content of one of Sparring's JSON files, unchecked; nothing for any other file."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) and isinstance(content.get("format"), int) else {}


def holds_training(folder: Path) -> bool:
    """Whether the run in the folder, finished or not, is one that trains a model."""
    is_finished = stored(folder / names.REPORT).get("kind") in ("train", "federate-train")
    return is_finished or b'"recipe": ' in _checkpoint_outline(folder)


def _listed(folder: Path) -> dict[str, set[str]]:
    """Each name's checksums, among which "" stands for any."""
    listed: dict[str, set[str]] = {}
    for line in (folder / WRITTEN).read_bytes().splitlines():
        with suppress(json.JSONDecodeError, UnicodeError):  # an append that failed halfway
            match json.loads(line):
                case str(name):
                    listed.setdefault(name, set()).add("")
                case [str(name), str(checksum)]:
                    listed.setdefault(name, set()).add(checksum)
                case {"format": version} if version != _FORMAT:
                    raise InputError(f"{folder} was written by a newer Sparring. Upgrade Sparring.")
    return listed


def _checksum(file: IO[bytes]) -> str:
    start, size = file.read(_END), file.seek(0, os.SEEK_END)
    file.seek(max(size - _END, 0))
    return f"{size}:{zlib.crc32(start + file.read()):08x}"


def _is_one_of(path: Path, checksums: set[str]) -> bool:
    if "" in checksums:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _checksum(file) in checksums


def _begins_as_ours(path: Path, header: bytes | None) -> bool:
    if header is None or not path.is_file():
        return header is None
    with path.open("rb") as file:
        return file.read(len(header)) == header


def _lines(entries: Iterable[object]) -> str:
    return "\n" + "\n".join(map(json.dumps, entries))


def _checkpoint_outline(folder: Path) -> bytes:
    """The pickle within a checkpoint of Sparring's, which is searched and never loaded."""
    try:
        with zipfile.ZipFile(folder / names.CHECKPOINT) as archive:
            outline = archive.read("archive/data.pkl")
    except (OSError, KeyError, zipfile.BadZipFile):
        return b""
    return outline if b"format" in outline[:40] and b"plan" in outline[:60] else b""


def _shown_by_its_files(folder: Path) -> Iterator[str]:
    """Patterns for what a run wrote, going by its report, plan or checkpoint."""
    report, plan = stored(folder / names.REPORT), stored(folder / names.PLAN).get("plan")
    kind = str(report.get("kind")) if "warnings" in report else ""
    settings = report.get("settings") or plan
    settings = settings if isinstance(settings, dict) else {}
    if kind.startswith("federate-"):
        yield from (names.REPORT, names.PAGE, names.CLIENTS)
    elif kind:
        yield from names.REPORT_FILES
    if kind == "predict" and report.get("detection"):
        yield names.BOXES
    if kind == "patch":
        files = [str(each.get("file")) for each in report.get("results", ())]
        patches = set(found(folder, names.PATCH_FILES))
        yield from patches & {*files, *(file.replace(".png", ".pdf") for file in files)}
    yield from names.EXAMPLE_FILES if settings.get("save_examples") else ()
    yield from names.PICTURE_FILES if settings.get("save_pictures") else ()
    yield from names.JOURNAL_FILES if plan else ()
    if _checkpoint_outline(folder):
        yield names.CHECKPOINT
    is_demo = folder.name in ("plain", "hardened") and kind == "audit"
    if holds_training(folder) or (is_demo and stored(folder.parent / names.REPORT)):
        yield from (names.EVENT_FILES, names.LAYER_FILES)
        if model := stored(folder / names.MODEL):
            # Only the user's own network is saved as a graph too.
            unused = names.ONNX if model.get("architecture") else None
            yield from (
                each for each in names.MODEL_FILES if each not in (unused, names.STANDALONE)
            )
