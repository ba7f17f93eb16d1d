"""Every command is killed at random moments, and must then end as an unbroken run does.

Each try is a fork of this process, so nothing is imported twice. Its moment is a count of its own
changes to files, or of its own CPU time, so the machine's load does not move it. `SPARRING_KILLS`
is the number of kills over all commands, and `SPARRING_KILL_SEED` chooses others.
"""

import itertools
import json
import os
import random
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import sparring
from sparring.cli import main
from sparring.federation.server.workers import can_fork
from sparring.report.written import written
from sparring.search.auditor import Auditor
from tests.tasks import subjects

pytestmark = [
    pytest.mark.slow,
    pytest.mark.few_queries,
    pytest.mark.blank_charts,
    pytest.mark.skipif(not can_fork(torch.device("cpu")), reason="torch cannot be forked here"),
]

FACTORIES = """
import torch
from tests.tasks import subjects

classifier = lambda: subjects.classify().model
segmenter = lambda: subjects.segment().model
regression = lambda: subjects.values().model
detector = subjects.Tiles
scenes = lambda: torch.utils.data.StackDataset(*subjects.detect().data)

def normed():
    torch.manual_seed(0)
    layers = torch.nn.Flatten(), torch.nn.Linear(64, 4), torch.nn.BatchNorm1d(4)
    return torch.nn.Sequential(*layers, torch.nn.Dropout(0.1), torch.nn.Linear(4, 2))
"""
CLASSIFIER = "own.py:classifier classify.npz"
ATTACK = "--eps 0.05 --effort quick"
AUDIT = f"{ATTACK} --save-examples --resume"
TRAINING = "--eps 0.05 --steps 9 --batch-size 4 --augment shift --test-limit 2"
TRAINING += " --checkpoint-every 2 --resume"
# Each is repeated as it stands until it ends.
JOBS = {
    "audit classify": f"audit {CLASSIFIER} {AUDIT} --group-by class --fail-under 0.1 --certify",
    "audit detect": f"audit own.py:detector own.py:scenes {AUDIT}",
    "audit segment": f"audit own.py:segmenter segment.npz {AUDIT}",
    "audit regress": f"audit own.py:regression regress.npz --tolerance 0.125 {AUDIT}",
    "train": f"train cnn-small classify.npz {TRAINING}",
    "train generator": f"train own.py:normed classify.npz --recipe generator {TRAINING}",
    "patch": f"patch {CLASSIFIER} --area 0.1,0.2 --budget 32 --batch-size 4 --checkpoint-every 3 "
    "--resume",
    "predict": "predict own.py:segmenter segment.npz --save-pictures --overwrite",
    "compare": "compare first second --fail-drop 1 --overwrite",
    "export": "export own.py:classifier run/model.onnx --size 8 --channels 1 --overwrite",
    "verify": f"verify run {CLASSIFIER}",
    "federate audit": f"federate audit {CLASSIFIER} --clients iid:4 {ATTACK} --workers 2 --resume",
    "federate train": f"federate train own.py:normed classify.npz --clients iid:3 {ATTACK} "
    "--rounds 3 --batch-norm local --server momentum --test-share 0.5 --workers 1 --resume",
    "federate personalize": f"federate personalize {CLASSIFIER} --clients iid:3 --epochs 1 "
    "--workers 1 --resume",
}
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
KILLS = int(os.environ.get("SPARRING_KILLS", len(SIGNALS) * len(JOBS)))
_UNCAUGHT = 98
# What a report says of how its run went, and not of what it found.
CIRCUMSTANCES = {"created", "seconds", "images_per_second", "cost", "forward", "backward"}
CIRCUMSTANCES |= {"resumed_from_step", "resumed_from_round"}


def forked(words, stop=None, changes=None, seconds=0):
    """The exit status, whether `stop` was sent, the changes to files and the CPU time."""
    if (child := os.fork()) == 0:
        try:
            _try(words, stop, changes, seconds)
        finally:
            os._exit(99)
    _, status, usage = os.wait4(child, 0)
    marks = Path("marks").read_bytes()
    return os.waitstatus_to_exitcode(status), b"!" in marks, marks.count(b"."), usage.ru_utime


def _try(words, stop, changes, seconds):
    own, count = os.getpid(), itertools.count()
    marks = os.open("marks", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def send(*_):
        os.write(marks, b"!")
        os.kill(own, stop)

    def before(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_change = is_write or event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")
        if is_change and os.getpid() == own:
            os.write(marks, b".")
            if next(count) == changes:
                send()

    torch.set_num_threads(1)
    sys.stdout = sys.stderr = Path("log").open("w", buffering=1)  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    signal.signal(signal.SIGVTALRM, send)
    sys.addaudithook(before)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        status = main(words)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except KeyboardInterrupt:  # outside `main`'s own care, where Python ends by the signal
        status = _UNCAUGHT
    os._exit(status)


def findings(value):
    if isinstance(value, dict):
        return {key: findings(each) for key, each in value.items() if key not in CIRCUMSTANCES}
    return list(map(findings, value)) if isinstance(value, list) else value


def contents():
    """Of each file and folder in the run's, without what holds a time or the files' own list."""
    found = {}
    for path in Path("run").rglob("*"):
        name = path.relative_to("run").as_posix()
        content = None if path.is_dir() or name == ".sparring-files" else path.read_bytes()
        if name == "report.json":
            content = findings(json.loads(content))
        elif name in ("report.html", "model-card.md"):
            content = content[:20], content[-8:]
        found[name] = content
    return found


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(Auditor, "chunk_size", 6)
    monkeypatch.setattr("sparring.federation.run._SAVE_EVERY", 0)
    Path("own.py").write_text(FACTORIES)
    for task in ("classify", "segment", "regress"):
        x, y = subjects.SUBJECTS[task]().data
        np.savez(f"{task}.npz", x=x, y=y)


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("job", JOBS)
def test_a_killed_command_ends_as_an_unbroken_one(job):
    words = JOBS[job].split() + ["--out", "run"] * (job not in ("export", "verify"))
    for folder in {"compare": ("first", "second"), "verify": ("run",)}.get(job, ()):
        assert main(f"audit {CLASSIFIER} {AUDIT} --out {folder}".split()) == 0

    def clear():
        if job != "verify":
            shutil.rmtree("run")

    assert main(words) == 0  # here, so that the forks find all imported
    whole = contents()
    clear()
    status, _, changes, seconds = forked(words)
    assert (status, contents()) == (0, whole), Path("log").read_text()

    draws = random.Random(f"{job} {os.environ.get('SPARRING_KILL_SEED', 0)}")
    stops = [SIGNALS[at % 3] for at in range(len(range(list(JOBS).index(job), KILLS, len(JOBS))))]
    while stops:
        clear()
        story = []
        while True:  # one run, killed up to three times
            stop = stops[-1] if stops and len(story) < 3 else None
            moment = {"seconds": draws.uniform(0.001, seconds)}
            if job != "verify" and draws.random() < 0.6:
                moment = {"changes": draws.randrange(changes)}
            status, was_sent, *_ = forked(words, stop, **moment if stop else {})
            story.append((stop, moment, status, Path("log").read_text()[-300:]))
            if not was_sent:
                break
            stops.pop()
            assert status in ((-stop,) if stop == signal.SIGKILL else (130, _UNCAUGHT)), story
            now = contents()
            assert not [name for name in now.keys() & whole if now[name] != whole[name]], story
            if "report.json" in now:  # which says that all is there
                assert whole.keys() <= now.keys(), story
                sparring.load_report("run")
        assert (status, contents()) == (0, whole), story
        if job != "export":  # or --overwrite would leave some behind, or be refused
            files = {name for name in whole if Path("run", name).is_file()}
            assert written(Path("run")) == files - {".sparring-files"}, story
