"""A model behind a URL that speaks the Open Inference Protocol (KServe's V2) over HTTP."""

import base64
import hashlib
import io
import os
import re
import time
import uuid

import httpx
import torch
from pydantic import ValidationError
from pydantic_core import to_json
from torch import Tensor

from sparring.core.errors import InputError, RunError
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.graphs.input_layout import Layout
from sparring.loading.options import LoadOptions
from sparring.loading.served.protocol import Metadata, TensorSpec, answers_in, outputs_in
from sparring.loading.served.retries import TOKEN
from sparring.loading.served.service import Answer, Remote, picture_of

TIMEOUT = 60  # seconds of silence, and a fifth of those that a whole reply may take
LARGEST_REPLY = 2**28  # bytes
_VALUES = 2**19  # in a request, where an image is smaller
_PATH = re.compile(r"(.*/v2/models/[^/]+(?:/versions/[^/]+)?)(?:/infer)?/?")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_TYPES = {"FP16": torch.float16, "FP32": torch.float32, "FP64": torch.float64, "UINT8": torch.uint8}
_UNDECLARED = TensorSpec(name="input-0", datatype="FP32", shape=[-1] * 4)
_MENDS = {
    **dict.fromkeys((401, 403), f"Put a valid token in {TOKEN}."),
    404: "Check the model's name, and that it is loaded.",
}


def open_endpoint(address: str, options: LoadOptions) -> Opened:
    options.refuse_weights("an endpoint")
    endpoint = Endpoint(address, options.rate)
    message = (
        "The endpoint declares no input, so it was sent float32 N x C x H x W images in [0, 1]. "
        "If it takes any other kind, declare that in its metadata."
    )
    notes = () if endpoint.metadata.inputs else (("input-not-declared", message),)
    digest = hashlib.sha256(endpoint.metadata.model_dump_json().encode()).hexdigest()
    return Opened(endpoint, digest, Configuration(notes=notes), endpoint.layout)


class Endpoint(Remote):
    def __init__(self, address: str, rate: float | None = None) -> None:
        super().__init__()
        self.url = _checked(address)
        self._clients: dict[int, httpx.Client] = {}  # by process, as a fork must not share sockets
        self._forms: dict[torch.Size, object] = {}  # of the first reply, for each size of image
        self.limit_rate(rate)
        self.metadata = self.sender.send(self._described)
        self.input, *others = self.metadata.inputs or [_UNDECLARED]
        if others:
            raise InputError(
                f"The endpoint has {len(others) + 1} inputs. Serve it with the images alone, or "
                "call it from a `sparring.Service`."
            )
        self.dims = [n if n > 0 else None for n in self.input.shape]
        self.layout = None  # where it takes files
        if self.input.datatype != "BYTES":
            self.layout = Layout.declared(self.dims, _TYPES.get(self.input.datatype))
        self.eight_bit = self.input.datatype in ("BYTES", "UINT8")

    def rows(self, x: Tensor) -> int:
        self.traffic.fixed_rows = self._fixed_rows(x) or 1
        return self._fixed_rows(x) or max(1, _VALUES // x.shape[1:].numel())

    def request(self, x: Tensor) -> list[Answer]:
        count, rows = len(x), self._fixed_rows(x) or len(x)
        x = torch.cat([x, x.new_zeros(rows - count, *x.shape[1:])])
        if self.layout is None:
            shape, data = [rows, *[1] * (len(self.dims) - 1)], list(map(_as_png, x))
        else:
            filled, _ = self.layout.filled(x, self.layout.dtype)
            shape, data = list(filled.shape), filled.flatten().tolist()
        request_id = uuid.uuid4().hex
        given = {**dict(self.input), "shape": shape, "data": data}
        content = self._exchange("POST", "/infer", to_json({"id": request_id, "inputs": [given]}))
        arrays = outputs_in(content, request_id, rows)
        answers = answers_in(arrays)
        has_boxes = isinstance(answers[0], dict) and "boxes" in answers[0]  # as many as there are
        form = {name: has_boxes or (a.dtype.kind, a.shape[1:]) for name, a in arrays.items()}
        if form != self._forms.setdefault(x.shape[1:], form):
            raise ValueError("the outputs are not those of its earlier replies")
        return answers[:count]

    def _fixed_rows(self, x: Tensor) -> int | None:
        if self.layout is None:
            return self.dims[0] if self.dims else 1
        return self.layout.rows((x.shape[1], x.shape[2], x.shape[3]))

    def _described(self) -> Metadata:
        try:
            return Metadata.model_validate_json(self._exchange("GET", ""))
        except httpx.HTTPStatusError as error:
            if mend := _MENDS.get(status := error.response.status_code):
                raise InputError(f"{self.url} answers with HTTP {status}. {mend}") from None
            raise
        except ValidationError:
            raise ValueError("its metadata is not that of the Open Inference Protocol") from None

    def _exchange(self, method: str, path: str, content: bytes | None = None) -> bytes:
        if (client := self._clients.get(os.getpid())) is None:
            client = self._clients[os.getpid()] = _client(self.url)
        request = client.build_request(method, f"{self.url}{path}", content=content)
        for _ in range(4):
            response, body = client.send(request, stream=True), bytearray()
            deadline = time.monotonic() + 5 * TIMEOUT
            try:
                for part in response.iter_raw():  # a packed one could unpack to any size
                    body += part
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("the reply does not end")
                    if len(body) > LARGEST_REPLY:
                        raise RunError(f"A reply of the service is over {LARGEST_REPLY >> 20} MiB.")
            finally:
                response.close()
            if response.status_code == 200:
                return bytes(body)
            if (onward := response.next_request) is None:
                break
            if (onward.url.scheme, onward.url.netloc) != (self.url.scheme, self.url.netloc):
                raise RunError("The service redirects to another host, which is never followed.")
            request = onward
        failed = httpx.Response(response.status_code, content=bytes(body))
        failed.headers["Retry-After"] = response.headers.get("Retry-After", "")
        raise httpx.HTTPStatusError("", request=request, response=failed)


def _checked(address: str) -> httpx.URL:
    """No message repeats the address, which may hold a secret."""
    form = "Write http://HOST:PORT/v2/models/NAME, or use `sparring.Service` for any other API."
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        raise InputError(f"MODEL is not a valid URL. {form}") from None
    if url.userinfo or url.query or url.fragment:
        raise InputError(
            "MODEL's URL holds a password or a query, which the report would repeat. Leave it "
            f"out, and put a token in {TOKEN}."
        )
    if not (url.host and (path := _PATH.fullmatch(url.path))):
        raise InputError(f"MODEL's URL names no model of the Open Inference Protocol. {form}")
    return url.copy_with(path=path[1])


def _client(url: httpx.URL) -> httpx.Client:
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    is_local = _LOOPBACK.fullmatch(url.host)
    if token := os.environ.get(TOKEN, "").strip():
        if not re.fullmatch("[!-~]+", token):
            raise InputError(f"{TOKEN} holds spaces or odd characters. Give the token alone.")
        if url.scheme == "http" and not is_local:
            raise InputError(f"{TOKEN} would be sent unencrypted. Use https, or unset it.")
        headers["Authorization"] = f"Bearer {token}"
    trusted = httpx.create_ssl_context()  # heeds SSL_CERT_FILE
    return httpx.Client(headers=headers, verify=trusted, timeout=TIMEOUT, trust_env=not is_local)


def _as_png(image: Tensor) -> str:
    picture_of(image).save(file := io.BytesIO(), "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()
