import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import sparring

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs(source, tmp_path):
    if source == "wheel":
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
        subprocess.run(build, check=True)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")

    # A new environment that borrows this one's dependencies, but not its link to the checkout.
    home = tmp_path / "environment"
    venv.create(home)
    libraries = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin" / "python"
    install = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", package]
    subprocess.run([python, "-m", "pip", *install], check=True)

    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    here = {"cwd": tmp_path, "env": clean}
    found = subprocess.check_output([python, "-c", "import sparring; print(sparring)"], **here)
    assert str(home) in found.decode()
    subprocess.run([home / "bin" / "sparring", "demo"], check=True, **here)
    comparison = sparring.load_report(tmp_path / "sparring-demo")
    plain, hardened = (run.robust[comparison.eps.index(0.1)] for run in comparison.runs)
    assert plain / comparison.samples < 0.2
    assert hardened / comparison.samples > 0.55
