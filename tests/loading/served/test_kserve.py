import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import sparring

pytestmark = pytest.mark.slow
EPS = 4 / 255


@pytest.fixture
def served(linear, tmp_path):
    """A linear model, and the URL under which KServe has its scores and its classes' names."""
    uv, python = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "env" / "bin" / "python"
    try:
        subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
        install = [*uv, "pip", "install", "--python", python, "kserve==0.21.0"]
        subprocess.run(install, check=True, timeout=600)
    except subprocess.SubprocessError as error:
        pytest.skip(f"KServe cannot be installed here: {error}")
    known, port = linear(3, count=16), tmp_path / "port"
    np.savez(tmp_path / "weights.npz", **known[1].state_dict())
    script = Path(__file__).with_name("kserve_server.py")
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(
            [python, "-I", script, port],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as server,
    ):
        try:
            while not (port.exists() and port.read_text()):
                assert server.poll() is None, (tmp_path / "log").read_text()
                time.sleep(0.1)
            yield known, f"http://127.0.0.1:{int(port.read_text())}/v2/models"
        finally:
            server.kill()


def test_a_real_server_is_audited(served):
    known, url = served
    known.x = (known.x * 255).round() / 255
    known.y = known(known.x).argmax(1)
    torch.testing.assert_close(sparring.load_model(f"{url}/scores")(known.x), known(known.x))
    with pytest.raises(sparring.InputError, match="404"):
        sparring.load_model(f"{url}/absent")

    distance, names = known.distance("linf"), [f"class {i}" for i in range(3)]
    for name in ("scores", "names"):
        report = sparring.audit(
            f"{url}/{name}", (known.x, known.y), EPS, classes=names, queries=150
        )
        status = np.array([row.status for row in report.rows])
        assert set(status[distance > EPS]) == {"inconclusive"}
        assert set(status[distance < EPS / 2]) == {"broken"}
