"""From the arguments to an exit status."""

import os
import sys
import traceback
from collections.abc import Sequence

from cyclopts import CycloptsError

from sparring.cli import launching
from sparring.cli.commands import application, flower
from sparring.cli.config import with_config
from sparring.cli.folders import is_first_rank
from sparring.cli.process import outlasting_closed_pipes, terminating_as_interrupt
from sparring.core.errors import InputError, RunError, first_line

BAD_INPUT, FAILED, INTERRUPTED = 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    with terminating_as_interrupt(), outlasting_closed_pipes():
        return _status(list(sys.argv[1:] if arguments is None else arguments))


def _status(words: list[str]) -> int:
    try:
        app = application()
        if words[:1] == ["flower"] and words[1:] not in ([], ["--help"], ["-h"]):
            flower(*words[1:])  # every flag is Flower's own
        words = with_config(words)
        command, bound, _ = app.parse_args(words, exit_on_error=False, print_error=False)
        if launching.is_launched():
            launching.end_with_the_launcher()
        elif (devices := bound.kwargs.get("devices", 1)) != 1:
            return launching.launch(words, devices)
        return int(command(*bound.args, **bound.kwargs) or 0)
    except CycloptsError as error:
        flags = [word.partition("=")[0] for word in words]
        if "--lr" in flags and words[0] in ("train", "patch", "federate"):
            return _fail(BAD_INPUT, "Unknown option: --lr. Did you mean --learning-rate?")
        error.verbose = False
        return _fail(BAD_INPUT, f"{' '.join(str(error).split())} See --help.")
    except InputError as error:
        return _fail(BAD_INPUT, str(error))
    except KeyboardInterrupt as interrupt:
        return _fail(INTERRUPTED, " ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])]))
    except RunError as error:
        return _fail(FAILED, " ".join([str(error), *getattr(error, "__notes__", [])]))
    except Exception as error:
        if os.environ.get("SPARRING_DEBUG"):
            traceback.print_exc()
        if isinstance(error, OSError) and error.filename and error.strerror:
            cause = f"The run failed at {error.filename}: {error.strerror}."
            return _fail(FAILED, " ".join([cause, *getattr(error, "__notes__", [])]))
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {first_line(error)} ({place.filename}:{place.lineno})."
        notes = [*getattr(error, "__notes__", []), "Set SPARRING_DEBUG=1 for the traceback."]
        return _fail(FAILED, " ".join(["The run failed.", cause, *notes]))


def _fail(status: int, message: str) -> int:
    # A file's name may hold anything, and must not steer the terminal.
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in message)
    if is_first_rank():
        print(f"sparring: {shown}", file=sys.stderr)
    elif status != INTERRUPTED:  # it may have met a fault that the first rank has not
        print(f"sparring, rank {os.environ['RANK']}: {shown}", file=sys.stderr)
    return status
