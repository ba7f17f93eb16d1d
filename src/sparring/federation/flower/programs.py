"""`sparring flower`: Flower's own programs, with nothing that phones home."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from typing import NoReturn

from sparring.core.environment import QUIET
from sparring.core.errors import InputError, how_to_install
from sparring.federation.flower.node import run_node
from sparring.federation.flower.status import follow

_PROGRAMS = {"link": "flower-superlink", "node": "flower-supernode"}


def start(words: Sequence[str]) -> NoReturn:
    first = words[0] if words else ""
    name, rest = (_PROGRAMS[first], words[1:]) if first in _PROGRAMS else ("flwr", words)
    # Flower starts further programs by name, which must be this environment's.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    if (program := shutil.which(name, path=path)) is None:
        raise InputError(f"{name} is not installed. {how_to_install('flwr')}")
    environment = os.environ | QUIET | {"PATH": path}
    if first == "run" and not {"-h", "--help"} & set(rest):
        sys.exit(follow([program, *rest], environment))
    if first == "node":
        os.environ.update(environment)
        run_node(program, rest)
        sys.exit(0)
    os.execve(program, [program, *rest], environment)
