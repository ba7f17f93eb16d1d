"""A real SuperLink and SuperNodes on loopback, with TLS and node authentication."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

_TELLING_ITS_PID = ("sh", "-c", 'NODE=$$ exec "$@"', "sh")
_WITH_A_WRONG_CLOCK = """
import datetime, os, runpy, time
from sparring.core.environment import QUIET
os.environ.update(QUIET)
time.time = lambda true=time.time: true() + {}
from flwr.supernode import node_auth_http_interceptor as signing
signing.now = lambda: datetime.datetime.fromtimestamp(time.time(), datetime.UTC)
runpy.run_module("sparring", run_name="__main__")
"""
# Below the range that the system hands out, where another test's socket could take a port in
# the seconds before Flower binds it. The start is random, so that test processes keep apart.
_PORTS = iter(range(20_000 + 100 * secrets.randbelow(120), 32_768))


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("No port is free on loopback.")


class Network:
    def __init__(self, folder):
        self.folder, self.port, self.processes = folder, free_port(), {}
        # So that only `sparring flower` can have turned anything off.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("FLWR_")}
        self.environment |= {"FLWR_HOME": str(folder / "home"), "OMP_NUM_THREADS": "1"}
        self.environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}

    def open(self):
        certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        own = "-keyout link.key -out link.crt -subj /CN=link -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(f"{certificate} {own}".split(), cwd=self.folder, check=True)
        (self.folder / "home").mkdir()
        (self.folder / "home/config.toml").write_text(
            f'[superlink]\ndefault = "link"\n[superlink.link]\naddress = "127.0.0.1:{self.port}"\n'
            f'root-certificates = "{self.folder / "link.crt"}"\n'
        )
        tls = (
            "--ssl-certfile",
            "link.crt",
            "--ssl-keyfile",
            "link.key",
            "--ssl-ca-certfile",
            "link.crt",
        )
        self._start("link", "link", "--port", self.port, *tls, "--enable-supernode-auth")
        while self.processes["link"].poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.1)
        raise RuntimeError(self.log("link"))

    def add_node(self, name, config, *, registered=True, clock=0):
        from cryptography.hazmat.primitives import serialization as forms
        from cryptography.hazmat.primitives.asymmetric import ec

        key = ec.generate_private_key(ec.SECP384R1())
        private = key.private_bytes(
            forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
        )
        public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
        (self.folder / f"{name}.key").write_bytes(private)
        (self.folder / f"{name}.pub").write_bytes(public)
        if registered:
            self.flwr("supernode", "register", f"{name}.pub", "link")
        words = ("--superlink", f"127.0.0.1:{self.port}", "--root-certificates", "link.crt")
        words += ("--port", free_port(), "--auth-supernode-private-key", f"{name}.key")
        words += ("--node-config", f'name="{name}" {config}')
        start = ("-c", _WITH_A_WRONG_CLOCK.format(clock)) if clock else ("-m", "sparring")
        self._start(name, "node", *words, start=start)

    def flwr(self, *words):
        command = [sys.executable, "-m", "sparring", "flower", *map(str, words)]
        here = {"cwd": self.folder, "env": self.environment, "timeout": 400, "text": True}
        ended = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **here)
        self.status = ended.returncode
        return ended.stdout

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def close(self):
        for process in self.processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _start(self, name, *words, start=("-m", "sparring")):
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [*_TELLING_ITS_PID, sys.executable, *start, "flower", *map(str, words)],
                cwd=self.folder,
                env=self.environment | {"SITE": name},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
