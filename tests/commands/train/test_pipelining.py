"""`--pipeline` on real ranks."""

import os
import re
import signal
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import sparring
from sparring.training.pipeline import Head
from tests import processes
from tests.commands.train import pipeline_job

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

WORDS = ("train", "cnn-small", "fashion-mnist", "--eps", 0.1, "--limit", 101, "--test-limit", 2)
WORDS += ("--batch-size", 8, "--pipeline")
CHECKPOINT = "run/progress/checkpoint.pt"
STUCK = """
import os, time
from pathlib import Path
from torch import nn

class Stuck(nn.Identity):
    def forward(self, x):
        while os.environ["RANK"] == "1" and Path("run/progress/checkpoint.pt").exists():
            {}
        return x

def make():
    return nn.Sequential(Stuck(), nn.Flatten(), nn.Linear(784, 10))
"""


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    """What each of four stages ended with."""
    folder = tmp_path_factory.mktemp("stages")
    processes.run(pipeline_job.__file__, folder=folder, ranks=4)
    return [torch.load(folder / f"{rank}.pt") for rank in range(4)]


@pytest.fixture
def serial(tmp_path):
    before = torch.get_num_threads()
    torch.set_num_threads(1)  # as in the ranks, so that sums round alike
    jobs = pipeline_job.JOBS
    yield lambda name: pipeline_job.outcome(pipeline_job.trained(name, tmp_path, **jobs[name]))
    torch.set_num_threads(before)


@pytest.mark.slow
def test_every_rank_ends_with_the_same_model_and_report(four):
    for other in four[1:]:
        for name, own in other.items():
            assert_close(own["weights"], four[0][name]["weights"], rtol=0, atol=0)
            for key in ("checks", "pipeline", "holdout"):
                assert own[key] == four[0][name][key]


@pytest.mark.slow
def test_with_fresh_weights_it_is_serial_training(four, serial):
    assert four[0]["drained"]["pipeline"]["most_staleness"] == 0
    assert_close(four[0]["drained"]["weights"], serial("drained")["weights"], rtol=0, atol=0)


@pytest.mark.slow
def test_it_has_a_warm_start_only_in_a_run_that_began_with_one(four, serial):
    for name, steps in {"usual": 5, "warm": 3}.items():
        assert sum(stage["steps"] for stage in four[0][name]["pipeline"]["stages"]) == steps
    assert_close(four[0]["warm"]["weights"], serial("warm")["weights"], rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["frozen pgd", "frozen trades", "frozen patch"])
def test_with_frozen_weights_a_full_pipeline_meets_the_serial_examples(name, four, serial):
    assert four[0][name]["pipeline"]["most_staleness"] == 4
    assert four[0][name]["checks"] == serial(name)["checks"]  # which hold the losses


@pytest.mark.slow
def test_staleness_is_bounded_and_has_an_effect(four):
    drained, full, seldom = (four[0][name] for name in ("drained", "full", "seldom sent"))
    assert full["pipeline"]["mean_staleness"] == pytest.approx((0 + 1 + 2 + 3 + 5 * 4) / 9)
    assert seldom["pipeline"]["most_staleness"] == 4 + 2
    assert len({each["checks"][-1]["losses"]["model"] for each in (drained, full, seldom)}) == 3


@pytest.mark.slow
def test_messages_over_gloo_give_the_weights_that_shared_memory_gives(four):
    assert_close(four[0]["other host"]["weights"], four[0]["full"]["weights"], rtol=0, atol=0)
    assert [rank["other host"]["slots"] for rank in four] == [[5, 5], [5, 0], [0, 5], [5, 5]]


@pytest.mark.slow
def test_a_slow_stage_gets_fewer_steps(four):
    stages = four[0]["slow"]["pipeline"]["stages"]
    assert [stage["rank"] for stage in stages] == [1, 2, 3, 0]
    assert sum(stage["steps"] for stage in stages) == 7
    assert stages[1]["steps"] == 1  # of 2.25 at first
    assert stages[1]["busy"] == 1


@pytest.mark.slow
def test_it_can_stop_with_batches_on_their_way(four):
    assert four[0]["stops early"]["steps"] < 100


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Add --devices 2"),
        (("--recipe", "fast"), "no attack steps"),
        (("--stage-steps", "3,3"), "add up to 5"),
        (("--stage-steps", "0.5,4.5"), "only the last may be below 1"),
        (("--stage-steps", "6,-1"), "only the last may be below 1"),
        (("--recipe", "fare"), "no attack steps"),
        (("--sync-every", 0), "--sync-every is 0"),
        (("--stage-timeout", 0), "seconds above 0"),
    ],
)
def test_mistakes_are_refused(words, message, command):
    result = command(*WORDS, *words)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(("stages", "shares"), [(2, [4, 1]), (3, [2.25, 2.375, 0.375])])
def test_a_checkpoint_of_82bcc34_keeps_its_staleness_with_any_ranks(stages, shares):
    stored = {"shares": [4, 1], "settled": True, "timed": 6, "seconds": 1.0, "busy": [0.9, 0.8]}
    head = Head(None, None, 5, stages, 1, None)
    head.load_state_dict(stored | {"batches": 9, "staleness": 8, "stalest": 1})
    assert (head.totals.shares, head.totals.staleness) == (shares, 8)


def test_its_flags_need_it(command):
    assert "--sync-every is for --pipeline" in command(*WORDS[:-1], "--sync-every", 2).err


def ranks_of(launcher):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text()
    return [int(pid) for pid in children.split()]


@pytest.mark.slow
def test_a_dead_stage_is_named_and_the_run_resumes_bit_for_bit(start, wait_for, tmp_path):
    words = (
        *WORDS,
        "--devices",
        2,
        "--steps",
        80,
        "--checkpoint-every",
        7,
        "--stage-steps",
        "2.5,2.5",
    )
    unbroken, launcher = start(*words, "--out", "unbroken"), start(*words, "--out", "run")
    checkpoint = tmp_path / CHECKPOINT
    wait_for(checkpoint.exists, launcher)
    first = checkpoint.stat().st_mtime_ns
    wait_for(lambda: checkpoint.stat().st_mtime_ns != first, launcher)
    os.kill(ranks_of(launcher)[1], signal.SIGKILL)
    assert "Attack stage 1 (rank 1) died" in launcher.communicate(timeout=30)[1]
    assert launcher.returncode == 3

    assert start(*words, "--out", "run", "--resume").wait() == unbroken.wait() == 0
    assert sparring.load_report(tmp_path / "run").resumed_from_step > 0
    assert len({path.read_bytes() for path in tmp_path.glob("*/model.safetensors")}) == 1


@pytest.mark.slow
def test_ctrl_c_drains_it_before_the_checkpoint(start, wait_for, tmp_path):
    launcher = start(*WORDS, "--devices", 3, "--steps", 100_000, "--out", "run")
    wait_for(lambda: re.search("(?m)^Step", launcher.errors()), launcher)
    launcher.send_signal(signal.SIGINT)
    assert "--resume" in launcher.communicate(timeout=30)[1]
    assert launcher.returncode == 130
    state = torch.load(tmp_path / CHECKPOINT)["state"]
    assert state["tally"]["step"] == state["pipeline"]["batches"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("time.sleep(1)", "has been silent for 4 s"),
        ("os.kill(os.getpid(), 19)", "has been silent for 4 s"),  # SIGSTOP
        ("1 / 0", "failed: ZeroDivisionError"),
    ],
)
def test_a_stuck_or_failing_stage_ends_the_job_by_name(fault, message, start, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK.format(fault))
    words = ("train", "stuck.py:make", *WORDS[2:], "--size", 28, "--channels", 1, "--out", "run")
    launcher = start(*words, "--devices", 3, "--stage-timeout", 4)
    errors = launcher.communicate(timeout=120)[1]
    assert f"sparring: Attack stage 1 (rank 1) {message}" in errors
    assert "stage 2" not in errors
    assert launcher.returncode == 3
