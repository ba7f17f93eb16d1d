"""Gives each parser damaged and made-up input, under a cap on memory and time.

    python tests/data/fuzzing.py EXAMPLES SEED [PARSER...]

It fails on anything but a result or an InputError. A hang ends it with a traceback.
"""

import faulthandler
import gzip
import io
import json
import pickle
import resource
import struct
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from PIL import Image

from sparring.cli.config import with_config
from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data import Images, open_source, read_class_names
from sparring.options.search import SearchOptions
from sparring.options.values import numbers
from sparring.report.policy import read_policy

MOST_BYTES = 2**30  # beyond what the imports take
MOST_SECONDS = 60  # for one input

WORDS = [
    *("", "0", "-1", "1", "2", "1e308", "1e-320", "nan", "inf", "4294967296", "9" * 5000, "999999"),
    *("\0", "\r", "\n", '"', "'", ",", ";", " ", "..", "/", "\\", "²", "٣", "\ufeff", "\\ud800"),
    *("null", "true", "[]", "{}", "[" * 2000, "-" * 3000, "x" * 300, " " * 20_000, "a.png", "."),
    *("&a", "*a", "!!python/name:int", "&amp;", "&#0;", "<object/>", "<a>" * 2000, "n01440764"),
]
words = st.sampled_from(WORDS) | st.text(max_size=4)
lengths = st.sampled_from([2, 1, 3, 4, 0, 255, 2**16, 2**24, 2**31 - 1, 2**32 - 1])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.just(10**400),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@st.composite
def damaged(draw, content):
    """`content` with a few spans replaced."""
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(content)))
        end = start + draw(st.sampled_from([0, 1, 1, 2, 4, len(content)]))
        new = st.binary(min_size=1, max_size=2) | words.map(str.encode)
        content = content[:start] + draw(new) + content[end:]
    return content


@st.composite
def reworded(draw, template):
    """The text, with some of the parts between `~` signs replaced, or else damaged."""
    parts = template.split("~")
    for place in draw(st.lists(st.sampled_from(range(1, len(parts), 2)), max_size=2)):
        parts[place] = draw(words)
    content = "".join(parts).encode()
    return draw(st.just(content) | damaged(content))


@st.composite
def stored(draw, header, shape, item=1):
    """A header and its array: sound, or of another shape, with or without the bytes to fill it."""
    shape = draw(st.just(shape) | st.lists(lengths, min_size=len(shape), max_size=len(shape)))
    size = int(np.prod(shape, dtype=object)) * item
    content = header(shape) + draw(st.sampled_from([b"\0", b"\1", b"\xff"])) * min(size, 4096)
    return draw(st.just(content) | damaged(content))


def packed(contents):
    return contents | contents.map(gzip.compress).flatmap(damaged)


@st.composite
def idx(draw, shape):
    code, item = draw(st.sampled_from([(8, 1), (9, 1), (11, 2), (12, 4), (13, 4), (14, 8)]))
    shape = draw(st.sampled_from([shape, shape, (*shape, 3), (2,) + (1,) * 70]))
    layout = f">HBB{len(shape)}I"
    return draw(stored(lambda new: struct.pack(layout, 0, code, len(new), *new), shape, item))


def norb(code, shape, item):
    def header(new):
        lengths = [*new, 1, 1][: max(3, len(new))]
        return struct.pack(f"<{2 + len(lengths)}I", code, len(new), *lengths)

    return packed(stored(header, shape, item))


@st.composite
def npy(draw, shape):
    kinds = ["|u1", "<f2", "<f8", "|b1", "<c8", "<U1", "<U0", "|S2", "|V0", "<M8[s]", "O", "(2,)u1"]
    kind = draw(st.just("|u1") | st.sampled_from([*kinds, [("a", "u1")]]))
    fields = {"descr": kind, "fortran_order": draw(st.booleans())}
    shape = draw(st.sampled_from([shape, shape, (), (*shape, 1), (2,) + (1,) * 70]))
    change = draw(st.just({}) | st.dictionaries(st.sampled_from([*fields, "shape"]), values))

    def header(new):
        text = repr(fields | {"shape": tuple(new)} | change).encode()[:60_000]
        return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text

    return draw(stored(header, shape, np.dtype(kind).itemsize))


def saved(shape):
    buffer = io.BytesIO()
    np.save(buffer, np.ones(shape, np.uint8))
    return buffer.getvalue()


@st.composite
def pickled(draw, value):
    """With a few bytes changed near either end, where the instructions are."""
    content = bytearray(pickle.dumps(value, draw(st.integers(0, 5))))
    for place in draw(st.lists(st.integers(-60, 250), max_size=2)):
        content[place % len(content)] = draw(st.integers(0, 255))
    return bytes(content)


@st.composite
def npz(draw):
    buffer, method = io.BytesIO(), draw(st.sampled_from([0, 8, 12, 14]))
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, shape in (("x", (2, 4, 4)), ("y", (2,)), ("client", (2,))):
            content = draw(st.just(saved(shape)) | npy(shape))
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content, method)
    content = bytearray(buffer.getvalue())
    for place in draw(st.lists(st.integers(0, len(content) - 1), max_size=2)):
        content[place] = draw(st.integers(0, 255))
    return bytes(content)


@st.composite
def coco(draw):
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 8}],
        "annotations": [{"image_id": 1, "category_id": 3, "bbox": [1, 1, 4, 4], "iscrowd": 0}],
        "categories": [{"id": 3, "name": "cat"}],
    }
    box = content["annotations"][0]
    holders = [content, *(entries[0] for entries in content.values()), box["bbox"]]
    for holder in draw(st.lists(st.sampled_from(holders), max_size=2)):
        keys = range(4) if isinstance(holder, list) else [*holder, "segmentation"]
        holder[draw(st.sampled_from(keys))] = draw(values)
    text = json.dumps(content).encode()
    return draw(st.just(text) | damaged(text))


VOC = (
    "~~<annotation><size><width>~8~</width><height>~8~</height></size><object><name>~cat~</name>"
    "<difficult>~0~</difficult><bndbox><xmin>~1~</xmin><ymin>~1~</ymin><xmax>~5~</xmax>"
    "<ymax>~5~</ymax></bndbox></object>~~</annotation>"
)
YAML = "path: ~.~\ntrain: ~a.txt~\nval: [~list.txt~]\nnc: ~2~\n~names~:\n  ~0~: ~cat~\n  1: ~dog~"
TABLES = [
    "~ImageId~,~TrueLabel~\n~a~,~1~\n",
    "~file~,~cat~,~dog~\n~a.png~,~0~,~1~\n",
    "~a.png~\t~cat~\t~0~\t0\t~7~\t7\n",
    "~a.png~,~3~,~3~,~7~,~7~,~cat~\na.png,4,4,~6~,6,~dog~\n",
    "file,~width~,height,~class~,~x~,y,w,h\n~a.png~,~8~,~8~,~0~,~1~,1,~3~,3\na,8,8,~1~,2,2,4,~4~",
    'id,~bbox~\n~a~,"[~5~, ~5~, 2, ~2~]"\n~~',
]
CLASS_LISTS = [
    "~cat~\n~dog~\n~n01440764~ ~tench~, ~fish~",
    "~index~,~name~\n~0~,~cat~\n~1~,~dog~",
    "~0~: ~cat~\n~1~: ~dog~",
    '{"~id2label~": {"~0~": ~"cat"~, "1": ~["dog"]~}}',
    "[{'~id~': ~0~, '~name~': ~'cat'~}, {'id': 1, 'name': ~'dog'~}]",
]
POLICY = '[[~rule~]]\n~metric~ = "~robust~"\neps = "~2~/~255~"\nmin = ~0.4~\n~~'
CONFIG = '~eps~ = "~8/255~"\nmean = [~0.5~]\n[~audit~]\ncertify = ~true~\n~~'


def use(path):
    """All that a run does with data."""
    source = open_source(path)
    classes = source.own_classes() or Classes.numbered(2)
    preprocessing = Preprocessing(source.shape[0], (8, 8))
    images = Images(source, preprocessing, classes, limit=3, fit_arrays=True)
    batch = images.batch(images.indices)
    assert ((batch.x >= 0) & (batch.x <= 1)).all()
    if source.has_boxes:
        boxes = batch.y[batch.y[..., 4] >= 0]
        assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:4]) & (boxes[:, 2:4] <= 8)).all()
    images.fingerprint()
    if source.read_clients:
        source.read_clients()


def files(data, contents, parse=use):
    """A parser of files: the strategy of their contents, and what writes them and opens `data`."""

    def run(drawn):
        with tempfile.TemporaryDirectory() as name:
            # Deep enough that a path with '..' in it stays inside.
            folder = Path(name, "a", "b", "c")
            (folder / "ImageSets").mkdir(parents=True)
            Image.new("L", (8, 8)).save(folder / "a.png")
            for file, content in drawn.items():
                (folder / file).write_bytes(content)
            parse(folder / data)

    return st.fixed_dictionaries(contents), run


def check_eps(drawn):
    eps, norm = drawn
    assert np.isfinite(numbers(eps, "--eps")).all()
    assert min(SearchOptions.checked(eps=eps, norm=norm, effort="quick").eps) >= 0


PARSERS = {
    "idx": files(
        "", {"images-idx3-ubyte": packed(idx((2, 4, 4))), "labels-idx1-ubyte": packed(idx((2,)))}
    ),
    "smallnorb": files(
        "a-dat.mat",
        {"a-dat.mat": norb(0x1E3D4C55, (2, 2, 4, 4), 1), "a-cat.mat": norb(0x1E3D4C54, (2,), 4)},
    ),
    "cifar": files(
        "",
        {
            "test_batch.bin": st.sampled_from([b"\0", b"\0\1", b"\xff"])
            .map(lambda labels: labels * 3073)
            .flatmap(damaged),
            "batches.meta.txt": reworded("~cat~\n~dog~\n"),
        },
    ),
    "cifar-python": files(
        "",
        {
            "test_batch": pickled({"labels": [0], "data": np.zeros((1, 3072), np.uint8)}),
            "batches.meta": pickled({b"label_names": [b"cat", b"dog"]}),
        },
    ),
    "npy": files("a.npy", {"a.npy": npy((2, 4, 4))}),
    "npy-labels": files("x.npy", {"x.npy": st.just(saved((2, 4, 4))), "y.npy": npy((2,))}),
    "table": files("", {"a.csv": st.sampled_from(TABLES).flatmap(reworded)}),
    "npz": files("a.npz", {"a.npz": npz()}),
    "manifest": files(
        "a.csv", {"a.csv": reworded("~image~,~label~,client\n~a.png~,~0~,~7~\na.png,~0~,~8~\n")}
    ),
    "voc": files("", {"a.xml": reworded(VOC), "ImageSets/test.txt": reworded("~a~\n~~")}),
    "coco": files("", {"test.json": coco(), "train.json": coco()}),
    "yolo": files("", {"a.txt": reworded("~0~ ~0.5~ ~0.5~ ~0.2~ ~0.2~\n1 0 0 ~1~ 0 ~1~ 1 ~~")}),
    "yaml": files(
        "data.yaml",
        {
            "data.yaml": reworded(YAML),
            "list.txt": reworded("~./~a~.png~"),
            "a.txt": st.just(b"1 .5 .5 .2 .2"),
        },
    ),
    "classes": files(
        "a.csv", {"a.csv": st.sampled_from(CLASS_LISTS).flatmap(reworded)}, read_class_names
    ),
    "policy": files("a.toml", {"a.toml": reworded(POLICY)}, read_policy),
    "config": files(
        "a.toml",
        {"a.toml": reworded(CONFIG)},
        lambda path: with_config(["audit", "--config", str(path)]),
    ),
    "eps": (
        st.tuples(
            values
            | st.fractions()
            | st.binary(max_size=2)
            | reworded("~8~/~255~,~0.1~").map(lambda text: text.decode(errors="replace")),
            st.sampled_from(["linf", "l2", "l1", "l0"]),
        ),
        check_eps,
    ),
}


def fuzz(name, examples, number):
    """How many inputs were read, and how many refused."""
    inputs, parse = PARSERS[name]
    counts = Counter(read=0, refused=0)

    @seed(number)
    @settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(inputs)
    def parses_or_refuses(drawn):
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        try:
            parse(drawn)
        except InputError:
            counts["refused"] += 1
        else:
            counts["read"] += 1

    parses_or_refuses()
    faulthandler.cancel_dump_traceback_later()
    return counts


if __name__ == "__main__":
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MOST_BYTES, mapped + MOST_BYTES))
    for parser in sys.argv[3:] or PARSERS:
        print(json.dumps({"parser": parser} | fuzz(parser, *map(int, sys.argv[1:3]))), flush=True)
