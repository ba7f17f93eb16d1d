"""`FILE.py:factory` and `package.module:factory`: the user's own code, called for an object.

A factory runs code, so a spec must come from the user and never from a file that Sparring reads.
"""

import difflib
import hashlib
import importlib
import importlib.util
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from sparring.core.errors import InputError, first_line

# These look like `module:factory`, but name a model in a library.
HUBS = ("timm:", "hf:", "torchvision:")


def is_factory(spec: str) -> bool:
    """Whether `spec` has the form of a factory. Nothing is imported, and nothing need exist."""
    source, _, name = spec.rpartition(":")
    if not _is_dotted_name(name) or f"{source}:" in HUBS:
        return False
    return source.lower().endswith(".py") or _is_dotted_name(source)


def call_factory(spec: str) -> object:
    """Import the file or module, call the factory with no arguments, and return its result."""
    factory, source = _found(spec), spec.rpartition(":")[0]
    if not callable(factory) or hasattr(type(factory), "forward") or _needs_arguments(factory):
        raise InputError(
            f"'{spec}' cannot be called with no arguments. Add a function that takes none and "
            f"returns the object, and name that: {source}:make"
        )
    with _as_user_code(f"The factory '{spec}'"):
        return factory()


def find_function(spec: str) -> Callable[..., Any]:
    if not callable(function := _found(spec)):
        raise InputError(f"'{spec}' is a {type(function).__name__}. Name a function.")
    return function


def _found(spec: str) -> object:
    if not is_factory(spec):
        raise InputError(
            f"'{spec}' is not a factory. Write FILE.py:factory or package.module:factory."
        )
    source, _, name = spec.rpartition(":")
    file = Path(source).expanduser().resolve() if source.lower().endswith(".py") else None
    if file is not None and not file.is_file():
        raise InputError(f"There is no file '{source}' for the factory '{spec}'. Check the path.")

    with _as_user_code(f"Importing '{source}'"):
        _make_importable(Path.cwd())
        module = _import_module(source) if file is None else _import_file(file)
    return _attribute(module, name, source)


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _make_importable(folder: Path) -> None:
    # It stays on the path, as the user's code may import lazily, in `forward` or in a worker.
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # an import inside the user's module
        raise InputError(
            f"There is no module '{name}' here or among the installed packages. "
            "Check the name, or give the file: FILE.py:factory."
        ) from error


def _import_file(file: Path) -> ModuleType:
    # Inside a package the file takes its dotted name, so that its relative imports work.
    root, parts = file.parent, [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    _make_importable(root)
    _make_importable(file.parent)
    name = ".".join(parts)
    taken = sys.modules.get(name)
    if not _is_dotted_name(name) or (taken and getattr(taken, "__file__", None) != str(file)):
        name = f"{name}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"

    spec = importlib.util.spec_from_file_location(name, file)
    module = importlib.util.module_from_spec(spec) if spec else ModuleType(name)
    sys.modules[name] = module  # dataclasses, pickle and TorchScript look classes up there
    try:
        # From the text: cached bytecode misses an edit made within the same second.
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _attribute(module: ModuleType, name: str, source: str) -> object:
    found: object = module
    try:
        for part in name.split("."):
            found = getattr(found, part)
    except AttributeError:
        defined = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__ and not key.startswith("_")
        ]
        choices = difflib.get_close_matches(name, defined, n=1) or defined[:8]
        mend = f"Did you mean {' or '.join(choices)}?" if choices else "Define it there."
        raise InputError(f"'{source}' has nothing named '{name}'. {mend}") from None
    return found


def _needs_arguments(factory: object) -> bool:
    try:
        inspect.signature(factory).bind()  # type: ignore[arg-type]
    except TypeError:
        return True
    except ValueError:  # some built-ins have no signature
        pass
    return False


@contextmanager
def _as_user_code(subject: str) -> Iterator[None]:
    """Keep the user's prints off standard output, and turn their failure into a short message."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except SystemExit as error:
        raise InputError(
            f"{subject} exited{_place(error)}. Put script code, such as argument parsing, under "
            "`if __name__ == '__main__':`."
        ) from error
    except Exception as error:
        raise InputError(
            f"{subject} failed{_place(error)}: {type(error).__name__}: {first_line(error)}"
        ) from error


def _place(error: BaseException) -> str:
    """The last line of the user's own that the error passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" at {Path(error.filename).name}, line {error.lineno}"
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), __file__, "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries):
            return f" at {Path(frame.filename).name}, line {frame.lineno}"
    return ""
