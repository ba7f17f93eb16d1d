"""What the wheel holds, and that it works with the core's dependencies alone."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import sparring

ROOT = Path(__file__).parents[1]
BESIDE_THE_CODE = ("py.typed", "**/*.pyi", "**/*.html", "**/*.css", "data/fashion_mnist/*")
EXTRAS = ("flwr", "onnx", "onnxruntime", "pyarrow", "timm", "torchvision", "transformers")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which must therefore hold all that it needs."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True)
    (file,) = folder.glob("*.whl")
    return file


@pytest.mark.slow
def test_the_wheel_holds_what_it_needs_and_no_more(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    found = [list(ROOT.glob(f"src/sparring/{each}")) for each in ("**/*.py", *BESIDE_THE_CODE)]
    assert all(found)
    wanted = {path.relative_to(ROOT / "src").as_posix() for paths in found for path in paths}
    about = ("METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE")
    assert names == wanted | {f"sparring-{sparring.__version__}.dist-info/{each}" for each in about}
    assert wheel.stat().st_size < 5 * 2**20


def required_by(distribution):
    """The distributions that pip would install with it, as this environment has them."""
    found, seen, waiting = {}, set(), [(distribution, "")]
    while waiting:
        parent, extra = waiting.pop()
        for need in map(Requirement, parent.requires or ()):
            if need.marker is None or need.marker.evaluate({"extra": extra}):
                own = found[need.name] = metadata.distribution(need.name)
                new = {(own.name, each) for each in ("", *need.extras)} - seen
                waiting += [(own, each) for _, each in new]
                seen |= new
    return found.values()


def install(package, folder):
    """A new environment with the package, and links to its declared dependencies and no others."""
    venv.create(folder)
    libraries = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    python, tools = folder / "bin" / "python", libraries / "tools.pth"
    tools.write_text(sysconfig.get_path("purelib"))  # pip and the build's back end, for a moment
    words = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", package]
    subprocess.run([python, "-m", "pip", *words], check=True)
    tools.unlink()
    for each in required_by(metadata.Distribution.at(next(libraries.glob("sparring-*-info")))):
        for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (libraries / name).exists():
                (libraries / name).symlink_to(each.locate_file(name))

    def run(program, *words):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [folder / "bin" / program, *words]
        return subprocess.run(command, cwd=folder.parent, env=clean, capture_output=True, text=True)

    seen = f"import importlib.util as u; print(*filter(u.find_spec, {EXTRAS}), end='')"
    where = run("python", "-c", f"{seen}; import sparring; print(sparring.__file__)")
    assert where.stdout.startswith(str(folder)), where
    return run


@pytest.mark.slow
def test_with_no_extras_the_wheel_runs_the_demo_and_names_a_missing_one(wheel, tmp_path):
    run = install(wheel, tmp_path / "environment")
    assert (demo := run("sparring", "demo")).returncode == 0, demo.stderr
    comparison = sparring.load_report(tmp_path / "sparring-demo")
    plain, hardened = (each.robust[comparison.eps.index(0.1)] for each in comparison.runs)
    assert plain / comparison.samples < 0.2
    assert hardened / comparison.samples > 0.55

    refused = run("sparring", "export", "sparring-demo/hardened", "model.onnx")
    assert (refused.returncode, "'onnx' extra" in refused.stderr) == (2, True), refused.stderr


@pytest.mark.slow
def test_with_no_extras_the_last_commit_audits(saved_model, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    run = install(f"git+{ROOT.as_uri()}", tmp_path / "environment")
    words = ("--eps", "0.1", "--limit", "20", "--out", "run")
    audit = run("sparring", "audit", saved_model, "fashion-mnist", *words)
    assert audit.returncode == 0, audit.stderr
    report = sparring.load_report(tmp_path / "run")
    assert 0 < report.results[0].robust < report.clean
