import json
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from sparring.loading.served import retries

TYPES = {"f": "FP32", "i": "INT64", "U": "BYTES", "u": "UINT8"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(self.server.fault(self, None) or (200, self.server.metadata))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        (given,) = request["inputs"]
        x = np.reshape(given["data"], given["shape"])
        self.server.seen.append((time.monotonic(), x, self.headers))
        self._reply(self.server.fault(self, x) or (200, self._answer(request, x)))

    def _answer(self, request, x):
        arrays = {name: np.asarray(each) for name, each in self.server.function(x).items()}
        outputs = [
            {
                "name": n,
                "datatype": TYPES[a.dtype.kind],
                "shape": a.shape,
                "data": a.ravel().tolist(),
            }
            for n, a in arrays.items()
        ]
        return {"id": request["id"], "outputs": outputs}

    def _reply(self, reply):
        if reply == "drop":
            return
        status, body, *headers = reply
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Serves a function from an array to named arrays. `fault` may answer in its place."""
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    monkeypatch.delenv(retries.TOKEN, raising=False)
    with ExitStack() as stack:

        def start(function, shape=(-1, 3, 6, 6), datatype="FP32", tls=None):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            inputs = [{"name": "image", "datatype": datatype, "shape": shape}] * bool(shape)
            server.metadata, server.function = {"name": "m", "inputs": inputs}, function
            server.seen, server.fault = [], lambda handler, x: None
            server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/v2/models/m"
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return server

        yield start
