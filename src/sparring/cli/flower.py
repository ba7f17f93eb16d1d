"""`sparring flower`."""

import os
import shutil
import sys
import sysconfig
from typing import Annotated, NoReturn

from cyclopts import Parameter

from sparring.cli.flower_jobs import follow
from sparring.core.errors import InputError
from sparring.core.quiet_flower import QUIET

_PROGRAMS = {"link": "flower-superlink", "node": "flower-supernode"}


def flower(*words: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> NoReturn:
    """Start one of Flower's programs, with its telemetry, update check and installs off.

    Parameters
    ----------
    words
        link for flower-superlink or node for flower-supernode, and then that program's flags.
        run APP CONNECTION carries out a job, and exits with its status. Anything else goes to flwr.
    """
    first = words[0] if words else ""
    name, rest = (_PROGRAMS[first], words[1:]) if first in _PROGRAMS else ("flwr", words)
    # Flower starts further programs by name, which must be this environment's.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    if (program := shutil.which(name, path=path)) is None:
        raise InputError(
            f"{name} is not installed. Install Sparring's 'flwr' extra: pip install '.[flwr]' in "
            "its source folder."
        )
    environment = os.environ | QUIET | {"PATH": path}
    if first == "run" and not {"-h", "--help"} & set(rest):
        sys.exit(follow([program, *rest], environment))
    if first == "node":
        from sparring.cli.flower_nodes import run_node

        os.environ.update(environment)
        run_node(program, rest)
        sys.exit(0)
    os.execve(program, [program, *rest], environment)
