import base64
import gzip
import io
import itertools
import json
import ssl
import threading
import time
from email.utils import formatdate

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sparring import InputError, RunError, audit, load_model
from sparring.loading.served import endpoint, retries
from sparring.loading.served.endpoint import Endpoint

SECRET = "s3cr3t-t0ken"


@pytest.fixture
def known(linear):
    model = linear(5, count=12)
    model.x = (model.x * 255).round() / 255
    model.y = model(model.x).argmax(1)
    return model


@pytest.fixture
def logits(known):
    return lambda x: {"logits": known(torch.tensor(x, dtype=torch.float32).view(-1, 3, 6, 6))}


@pytest.fixture
def server(serve, logits):
    return serve(logits)


def from_pngs(texts):
    pictures = [Image.open(io.BytesIO(base64.b64decode(text))) for text in texts.ravel()]
    return np.stack(pictures).transpose(0, 3, 1, 2).copy() / 255


@pytest.mark.parametrize(
    ("shape", "datatype", "undo"),
    [
        ((-1, 3, 6, 6), "FP32", np.copy),
        ((-1, 3, -1, -1), "FP64", np.copy),
        ((-1, 6, 6, 3), "UINT8", lambda x: x.transpose(0, 3, 1, 2).copy() / 255),
        ((5, 3, 6, 6), "FP32", lambda x: x.reshape(5, -1)),
        ((3, 6, 6), "FP32", lambda x: x.reshape(1, -1)),
        ((-1, 108), "FP32", np.copy),
        ((-1, 1), "BYTES", from_pngs),
        ((), "FP32", np.copy),
    ],
)
def test_images_are_sent_as_the_metadata_says(serve, known, logits, shape, datatype, undo):
    server = serve(lambda x: logits(undo(x)), shape, datatype)
    sized = {"size": None if len(shape) > 2 and shape[2] > 0 else 6, "channels": 3}
    if shape == (-1, 108):
        with pytest.raises(InputError, match="--flat-order"):
            load_model(server.url, **sized)
        sized["flat_order"] = "chw"
    model = load_model(server.url, **sized)
    assert (model.remote, model.eight_bit) == (True, datatype in ("UINT8", "BYTES"))
    assert model.probe_passes == 2
    assert ("input-not-declared" in dict(model.notes)) == (not shape)
    torch.testing.assert_close(model(known.x), known(known.x))


@pytest.mark.parametrize("status", [400, 413, 500])
def test_a_cap_on_the_batch_is_found_and_kept(server, known, status):
    server.fault = lambda _, x: x is not None and len(x) > 4 and (status, {"error": "too many"})
    model = load_model(server.url)
    torch.testing.assert_close(model(known.x), known(known.x))
    server.seen.clear()
    model(known.x)
    assert [len(x) for _, x, _ in server.seen] == [3] * 4


def test_requests_overlap(serve, known, logits):
    server = serve(logits, (1, 3, 6, 6))
    model, together = load_model(server.url), threading.Barrier(4, timeout=20)
    server.fault = lambda *_: together.wait() < 0
    torch.testing.assert_close(model(known.x), known(known.x))


def test_the_rate_is_kept_to(serve, known, logits):
    model, start = load_model(serve(logits, (1, 3, 6, 6)).url, rate=50), time.monotonic()
    model(known.x)
    assert time.monotonic() - start >= 11 / 50
    with pytest.raises(InputError, match="--rate is for a service"):
        load_model(known, rate=50)


@pytest.mark.parametrize(
    "header", [lambda: "0.3", lambda: formatdate(time.time() + 1.4, usegmt=True)]
)
def test_retry_after_is_waited_out(server, known, header):
    model = load_model(server.url)
    server.fault = lambda *_: len(server.seen) == 2 and (429, {}, ("Retry-After", header()))
    model(known.x)
    assert server.seen[2][0] - server.seen[1][0] >= 0.3


def output(shape, data, name="logits"):
    return {"outputs": [{"name": name, "datatype": "FP32", "shape": shape, "data": data}]}


FAULTS = {
    "busy": (503, b"later"),
    "a gateway": (502, b"<html>"),
    "a dropped connection": "drop",
    "half a reply": (200, b'{"outputs": [{"na'),
    "an error as a success": (200, {"error": "oops"}),
    "too few rows": (200, output([1, 5], [0.0] * 5)),
    "too few values": (200, output([12, 5], [0.0] * 5)),
    "other classes": (200, output([12, 4], [0.0] * 48)),
    "packed": (
        200,
        gzip.compress(json.dumps(output([12, 5], [0.0] * 60)).encode()),
        ("Content-Encoding", "gzip"),
    ),
    "nulls": (200, output([12, 5], [None] * 60)),
    "another request's": (200, output([12, 5], [0.0] * 60) | {"id": "other"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_request_is_tried_again_up_to_a_limit_and_is_no_answer(server, known, fault):
    model, faults = load_model(server.url), iter([FAULTS[fault]] * 3)
    server.fault = lambda *_: next(faults, None)
    torch.testing.assert_close(model(known.x), known(known.x))
    server.fault, server.seen = lambda *_: FAULTS[fault], []
    with pytest.raises(RunError, match="keep failing"):
        model(known.x)
    assert len(server.seen) == retries.TRIES


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 13) | st.sampled_from(["", "FP32", "INT64", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("name"), inner),
    max_leaves=4,
)


def test_a_damaged_reply_gives_the_true_scores_or_a_short_error(server, known, monkeypatch):
    monkeypatch.setattr(retries, "TRIES", 1)
    model, scores = load_model(server.url), known(known.x[:2])
    fields = st.sampled_from(["name", "datatype", "shape", "data", "parameters"])

    @settings(max_examples=120)
    @given(
        st.dictionaries(fields, JUNK, max_size=1),
        st.dictionaries(st.sampled_from(["id", "outputs", "error"]), JUNK, max_size=1),
        st.none() | st.integers(0, 200),
        st.just(200) | st.sampled_from([201, 204, 206, 302, 404, 500]),
    )
    def check(inner, outer, cut, status):
        reply = output([2, 5], scores.flatten().tolist())
        reply["outputs"][0] |= inner
        server.fault = lambda *_: (status, json.dumps(reply | outer).encode()[:cut])
        try:
            answered, refusal = model(known.x[:2]), ""
        except (RunError, InputError) as error:
            answered, refusal = None, str(error)
        assert 0 < len(refusal) < 400 or answered.equal(scores)
        assert not refusal or inner or outer or cut is not None or status != 200

    check()


def test_any_metadata_gives_a_model_or_a_short_error(serve, monkeypatch):
    monkeypatch.setattr(retries, "TRIES", 1)
    server = serve(lambda x: {"logits": np.tile([2.0, -1.0], (len(x), 1))})
    monkeypatch.setattr(endpoint.httpx, "create_ssl_context", lambda: False)  # slow, and unused
    lengths = st.lists(st.sampled_from([-1, 0, 1, 2, 3, 4, 10**12]), max_size=5)

    @given(lengths | JUNK, st.sampled_from(["FP16", "UINT8", "BYTES", "INT64"]) | JUNK)
    def check(shape, datatype):
        server.metadata["inputs"] = [{"name": "x", "datatype": datatype, "shape": shape}]
        try:
            model, refusal = load_model(server.url, size=4), ""
        except (RunError, InputError) as error:
            model, refusal = None, str(error)
        assert len(refusal) < 400
        assert refusal or model(torch.rand(1, *model.preprocessing.shape)).flatten()[0] == 2

    check()


@pytest.mark.parametrize(("rows", "every"), [(-1, 4), (5, 1000), (8, 3), (-1, 1000)])
def test_retries_and_blanks_are_counted_and_stay_within_the_cap(serve, known, logits, rows, every):
    server = serve(logits, (rows, 3, 6, 6))
    server.fault = lambda _, x: x is not None and not len(server.seen) % every and (502, b"")
    report = audit(server.url, (known.x, known.y), [1e-4, 2e-4], queries=40, no_images=True)
    assert 12 * 15 < report.cost.forward == sum(len(x) for _, x, _ in server.seen) <= 12 * 2 * 40
    assert ("wasted" in {each.name for each in report.attacks}) == ((rows, every) != (-1, 1000))
    assert ("queries-wasted" in {each.code for each in report.warnings}) == (rows == 8)


def test_no_try_goes_past_the_cap(server, known):
    model = load_model(server.url)
    server.fault, server.seen = lambda *_: (502, b""), []
    with model.traffic.capped(35, 0), pytest.raises(RunError, match="used up --queries"):
        model(known.x)
    assert [len(x) for _, x, _ in server.seen] == [12, 12]


def test_a_quoted_token_is_blanked_however_it_is_escaped(server, known, monkeypatch):
    monkeypatch.setenv(retries.TOKEN, "abc/def+ghi")
    model = load_model(server.url)
    server.fault = lambda *_: (403, rb"abc/def+ghi abc\/def\u002bghi abc%2Fdef%2Bghi")
    with pytest.raises(RunError, match=r"403 \[token] \[token] \[token]\)"):
        model(known.x)


def test_silence_a_long_wait_and_a_flood_end_the_run(server, known, monkeypatch):
    model, released = load_model(server.url), threading.Event()
    server.fault = lambda *_: (429, {}, ("Retry-After", "86400"))
    with pytest.raises(RunError, match="a wait of 86400 s"):
        model(known.x)
    monkeypatch.setattr(endpoint, "LARGEST_REPLY", 2**20)
    server.fault = lambda *_: (200, bytes(2**21))
    with pytest.raises(RunError, match="over 1 MiB"):
        model(known.x)
    monkeypatch.setattr(endpoint, "TIMEOUT", 0.05)
    server.fault = lambda *_: released.wait(20) and "drop"
    with pytest.raises(RunError, match="ReadTimeout"):
        load_model(server.url)
    released.set()


def test_a_redirect_is_followed_only_within_the_server(server, serve, known, logits, monkeypatch):
    monkeypatch.setenv(retries.TOKEN, SECRET)
    model, other = load_model(server.url), serve(logits)
    server.fault = lambda asked, _: asked.path != "/moved" and (307, b"", ("Location", "/moved"))
    torch.testing.assert_close(model(known.x), known(known.x))
    server.fault = lambda *_: (307, b"", ("Location", f"{other.url}/infer"))
    with pytest.raises(RunError, match="another host"):
        model(known.x)
    assert not other.seen


def test_tls_is_verified(serve, known, logits, tmp_path, monkeypatch):
    trustme = pytest.importorskip("trustme")
    authority, urls = trustme.CA(), {}
    for name in ("127.0.0.1", "other.invalid"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        urls[name] = serve(logits, tls=context).url
    with pytest.raises(RunError, match="CERTIFICATE_VERIFY_FAILED"):
        load_model(urls["127.0.0.1"])
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    torch.testing.assert_close(load_model(urls["127.0.0.1"])(known.x), known(known.x))
    with pytest.raises(RunError, match="mismatch"):
        load_model(urls["other.invalid"])


def test_a_token_is_never_sent_in_the_clear_or_quoted(server, monkeypatch):
    monkeypatch.setenv(retries.TOKEN, SECRET)
    monkeypatch.setattr(endpoint, "_LOOPBACK", endpoint.re.compile("nothing"))
    with pytest.raises(InputError, match="unencrypted"):
        Endpoint(server.url)
    monkeypatch.setenv(retries.TOKEN, f"Bearer\n{SECRET}")
    with pytest.raises(InputError, match="Give the token alone"):
        Endpoint(server.url)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda url: url.replace("//", f"//me:{SECRET}@"), "holds a password"),
        (lambda url: f"{url}?key={SECRET}", "holds a password"),
        (lambda url: url.replace("v2", "v1"), "names no model"),
        (lambda url: url.replace("/v2", "x/v2"), "not a valid URL"),
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(server, change, message):
    with pytest.raises(InputError, match=message) as caught:
        load_model(change(server.url))
    assert SECRET not in str(caught.value)


def test_what_cannot_be_served_is_refused_by_name(server, serve, logits):
    for status, mend in ((401, "SPARRING_TOKEN"), (404, "model's name")):
        server.fault = lambda *_, status=status: (status, {})
        with pytest.raises(InputError, match=mend):
            load_model(server.url)
    server.fault = lambda _, x: x is not None and (400, {"error": "wrong shape"})
    with pytest.raises(InputError, match=r"wrong shape.*--size"):
        load_model(server.url)
    server.metadata["inputs"] *= 2
    with pytest.raises(InputError, match="2 inputs"):
        load_model(server.url)
    with pytest.raises(InputError, match="takes bytes"):
        load_model(serve(logits, datatype="UINT8").url, mean=0.5)


@pytest.mark.slow
@pytest.mark.few_queries
@pytest.mark.blank_charts
def test_a_run_outlives_its_server_and_no_file_has_the_token(
    server, known, command, tmp_path, monkeypatch
):
    monkeypatch.setenv(retries.TOKEN, SECRET)
    monkeypatch.setattr("sparring.search.auditor.Auditor.chunk_size", 4)
    np.savez("data.npz", x=known.x, y=known.y)
    words = ("audit", server.url, "data.npz", "--eps", "8/255", "--effort", "quick", "--out")
    assert command(*words, "whole").status == 0
    whole, calls = len(server.seen), itertools.count()
    assert {headers["Authorization"] for _, _, headers in server.seen} == {f"Bearer {SECRET}"}

    def dies(handler, x):
        return next(calls) > 0.8 * whole and (500, {"error": handler.headers["Authorization"]})

    server.fault = dies
    failed = command(*words, "cut")
    assert (failed.status, "HTTP 500" in failed.err, SECRET in failed.err) == (3, True, False)
    server.fault, server.seen = lambda *_: None, []
    assert command(*words, "cut", "--resume").status == 0
    assert len(server.seen) < whole
    assert len({(tmp_path / run / "samples.csv").read_text() for run in ("whole", "cut")}) == 1
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in file.read_bytes() for file in files)
    assert server.url in (tmp_path / "cut" / "report.json").read_text()
