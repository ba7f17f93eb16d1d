"""Real processes: killed, interrupted, and as several ranks."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import sparring

WORDS = ("train", "resnet", "fashion-mnist", "--eps", 0.1, "--limit", 101, "--test-limit", 4)
WORDS += ("--recipe", "generator", "--batch-size", 8, "--steps", 60, "--augment", "shift")
CHECKPOINT = "run/progress/checkpoint.pt"


@pytest.mark.slow
def test_a_dead_rank_ends_the_job_and_other_ranks_resume_it(start, wait_for, tmp_path):
    words = (*WORDS, "--out", "run", "--checkpoint-every", 1)
    launcher = start(*words, "--devices", 2)
    wait_for((tmp_path / CHECKPOINT).exists, launcher)
    ranks = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    os.kill(int(ranks[1]), signal.SIGKILL)
    assert "Rank 1 was killed by SIGKILL" in launcher.communicate(timeout=30)[1]
    assert launcher.returncode == 3

    out, err = start(*words, "--resume", "--json", ranks=3).communicate()
    report = json.loads(out or pytest.fail(err))
    assert (report["settings"]["ranks"], report["steps"], report["audit"]["samples"]) == (3, 60, 4)
    assert report["training_samples"] + report["validation_samples"] == 101
    assert report["resumed_from_step"] is not None


@pytest.mark.slow
def test_two_hosts_reach_the_weights_of_one(command, tmp_path):
    cable = "unshare --map-root-user --net ip link add name one type veth peer name other"
    if subprocess.run(cable, shell=True, capture_output=True).returncode:
        pytest.skip("network namespaces are not allowed here")
    words = ["train", "cnn-small", "fashion-mnist", "--eps", "0.1", "--steps", "3"]
    words += ["--limit", "301", "--test-limit", "5", "--recipe", "natural", "--out", "run"]
    script = Path(__file__).parents[3] / "scripts" / "two_hosts.sh"
    env = os.environ | {"PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}
    for again in ([], ["--resume"]):  # the second host never sees the finished run
        subprocess.run([script, *words, *again], env=env, check=True, timeout=300)
    assert command(*words).status == 0
    assert sparring.load_report("host0/run").settings.ranks == 2
    assert not any((tmp_path / "host1").iterdir())
    both, alone = (load_file(f"{run}/model.safetensors") for run in ("host0/run", "run"))
    assert_close(both, alone, rtol=0, atol=1e-4)
