"""A SuperNode that says so when its clock is why the SuperLink turned it away.

Flower takes a node's signed time only within a window. Outside it, the node ends with no word.
"""

import argparse
import http.client
import os
import runpy
import ssl
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime

from sparring.core.errors import InputError

# Seconds. Flower's are 5 and 305, and the link's time is known only to within 1.
_AHEAD, _BEHIND = 4, 304


def run_node(program: str, words: Sequence[str]) -> None:
    """In this process, so that signals reach the node as they would without Sparring."""
    sys.argv = [program, *words]
    try:
        runpy.run_path(program, run_name="__main__")
    finally:  # and not before: the link may start later, and a clock may drift
        if not {"-h", "--help", "-V", "--version"} & set(words):
            check_clock(words)


def check_clock(words: Sequence[str]) -> None:
    """Compare it with that of the SuperLink that these flags name, if that answers."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--superlink")
    parser.add_argument("--root-certificates", type=os.path.expanduser)
    parser.add_argument("--insecure", action="store_true")
    silence = (OSError, ValueError, http.client.HTTPException, argparse.ArgumentError)
    try:
        flags = parser.parse_known_args(words)[0]
        if flags.superlink is None:  # it is on this machine
            return
        stated = parsedate_to_datetime(_date_from(flags, "/health")).timestamp()
    except silence:
        return
    lead = time.time() - (stated + 1)  # a date is rounded down, and renewed once a second
    if -_BEHIND < lead < _AHEAD:
        return
    fault = f"clock is about {abs(lead):.0f} s {'ahead of' if lead > 0 else 'behind'} the SuperLink"
    with suppress(*silence):  # it may send no message, but the link logs each path asked for
        _date_from(flags, f"/node turned away/its {fault}".replace(" ", "-"))
    raise InputError(
        f"This machine's {fault}'s, and Flower turns away a node that is 5 s ahead or 5 minutes "
        "behind. Set both clocks from a time server, and start the node again."
    )


def _date_from(flags: argparse.Namespace, path: str) -> str:
    patience = 1.5  # seconds: Flower kills its process 5 s after it begins to exit
    connection = http.client.HTTPConnection(flags.superlink, timeout=patience)
    if not flags.insecure:
        trust = ssl.create_default_context(cafile=flags.root_certificates)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as Flower, on Python 3.13 too
        connection = http.client.HTTPSConnection(flags.superlink, timeout=patience, context=trust)
    with closing(connection):
        connection.request("GET", path)
        return connection.getresponse().getheader("Date", "")
