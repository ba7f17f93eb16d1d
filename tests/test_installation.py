"""What the wheel holds, and that it works with the core's dependencies alone, or one extra's."""

import io
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from PIL import Image

import sparring
from sparring.core.errors import import_extra

ROOT = Path(__file__).parents[1]
BESIDE_THE_CODE = ("py.typed", "**/*.pyi", "**/*.html", "**/*.css", "data/fashion_mnist/*")
OPTIONAL = ("flwr", "onnx", "onnxruntime", "pyarrow", "timm", "torchvision", "transformers")
# For each extra, commands that need it.
JOBS = {
    "timm": ["predict timm:test_resnet x.npz --weights timm.pt --size 32"],
    "torchvision": ["predict torchvision:squeezenet1_1 x.npz --weights torchvision.pt --size 32"],
    "hf": ["predict hf:hf x.npz"],
    "onnx": [
        "export net.py:make model.onnx --size 32 --task classify",
        "audit model.onnx x.npz --eps 0.1 --effort quick --task classify",
    ],
    "parquet": ["predict cnn-small x.parquet"],
    "corruptions": ["audit net.py:make x.npz --eps 0 --corruptions --corruption-set imagenet-c"],
    "tensorboard": [
        "train net.py:make x.npz --recipe natural --steps 1 --test-data y.npz "
        "--tensorboard --out board"
    ],
    "flwr": ["federate audit cnn-small sites:2 --eps 0.1 --out run --app app"],
    "privacy": [
        "federate train cnn-small fashion-mnist --clients iid:3 --recipe natural --rounds 1 "
        "--limit 12 --test-limit 6 --dp-epsilon 8 --workers 1 --out private"
    ],
}
# Runs each argument as a command, in one process, and ends with the first failure's status.
IN_TURN = """import sys
from sparring.cli import main
for line in sys.argv[1:]:
    if status := main(line.split()):
        sys.exit(status)
"""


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


def required_by(distribution, extra):
    """The distributions that pip would install with it, as this environment has them."""
    found, seen, waiting = {}, set(), [(distribution, extra)]
    while waiting:
        parent, extra = waiting.pop()
        for need in map(Requirement, parent.requires or ()):
            if need.marker is None or need.marker.evaluate({"extra": extra}):
                own = found[need.name] = metadata.distribution(need.name)
                new = {(own.name, each) for each in ("", *need.extras)} - seen
                waiting += [(own, each) for _, each in new]
                seen |= new
    return found.values()


class Environment:
    """A new one with the package, and links to its declared dependencies and no others."""

    def __init__(self, package, folder):
        venv.create(folder, symlinks=True)
        self.programs = folder / "bin"
        self.libraries = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        tools = self.libraries / "tools.pth"
        tools.write_text(sysconfig.get_path("purelib"))  # pip and the back end, for a moment
        words = ["--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile", package]
        self.run(folder, "python", "-m", "pip", "install", *words)
        tools.unlink()
        self._link("")
        seen = f"import importlib.util as u; print(*filter(u.find_spec, {OPTIONAL}), end='')"
        where = self.run(
            folder, "python", "-c", f"{seen}; import sparring; print(sparring.__file__)"
        )
        assert where.startswith(str(folder))

    def _link(self, extra):
        own, links = metadata.Distribution.at(next(self.libraries.glob("sparring-*-info"))), []
        for each in required_by(own, extra):
            tops = {file.parts[0] for file in each.files} - {"..", "__pycache__"}
            for link in [self.libraries / name for name in tops]:
                if not link.exists():
                    link.symlink_to(each.locate_file(link.name))
                    links.append(link)
        return links

    @contextmanager
    def with_extra(self, extra):
        links = self._link(extra)
        try:
            yield
        finally:
            for link in links:
                link.unlink()

    def run(self, folder, program, *words):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command, clean["PATH"] = [self.programs / program, *words], os.defpath
        done = subprocess.run(command, cwd=folder, env=clean, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return Environment(wheel, tmp_path_factory.mktemp("environment"))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with the files that `JOBS` name."""
    import numpy as np
    import pyarrow.parquet
    import timm
    import torchvision
    import transformers

    folder, labels = tmp_path_factory.mktemp("inputs"), [0, 1] * 2
    x = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype="uint8")
    np.savez(folder / "x.npz", x=x, y=labels)
    np.savez(folder / "y.npz", x=255 - x, y=labels)
    Image.fromarray(x[0]).save(picture := io.BytesIO(), "PNG")
    table = pyarrow.table({"image": [picture.getvalue()] * 4, "label": labels})
    pyarrow.parquet.write_table(table, folder / "x.parquet")
    (folder / "net.py").write_text(
        "from torch import nn\ndef make(): return nn.Sequential(nn.Flatten(), nn.Linear(3072, 2))\n"
    )
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), folder / "timm.pt")
    squeezenet = torchvision.models.squeezenet1_1(num_classes=2)
    torch.save(squeezenet.state_dict(), folder / "torchvision.pt")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(folder / "hf")
    transformers.ViTImageProcessor(size=32).save_pretrained(folder / "hf")
    return folder


def test_every_extra_has_a_job():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert extras.keys() - {"all"} == JOBS.keys()


def test_a_broken_extra_is_told_from_a_missing_one(tmp_path, monkeypatch):
    (tmp_path / "mismatched.py").write_text("raise RuntimeError('operator nms does not exist')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(sparring.InputError, match=r"installed but does not import \(operator nms"):
        import_extra("mismatched", extra="timm", needed_for="This")
    with pytest.raises(sparring.InputError, match=r"needs 'absent'\. Install Sparring's 'timm'"):
        import_extra("absent.part", extra="timm", needed_for="This")


@pytest.mark.slow
def test_with_no_extras_the_wheel_runs_the_demo(installed, tmp_path):
    installed.run(tmp_path, "sparring", "demo")
    comparison = sparring.load_report(tmp_path / "sparring-demo")
    plain, hardened = (each.robust[comparison.eps.index(0.1)] for each in comparison.runs)
    assert plain / comparison.samples < 0.2
    assert hardened / comparison.samples > 0.55


@pytest.mark.slow
def test_a_missing_extra_is_named_with_its_packages(installed, inputs):
    script = IN_TURN.replace("sys.exit(status)", "print('status', status, file=sys.stderr)")
    said = installed.run(inputs, "python", "-c", script, *(jobs[0] for jobs in JOBS.values()))
    *refusals, rest = " ".join(said.split()).split("status 2")
    assert not rest, said
    for extra, refusal in zip(JOBS, refusals, strict=True):
        assert re.search(f"'{extra}' extra: pip install \"[a-z]", refusal), said


@pytest.mark.slow
@pytest.mark.parametrize("extra", JOBS)
def test_each_extra_is_enough_for_its_job(installed, inputs, extra):
    with installed.with_extra(extra):
        assert "not-converted" not in installed.run(inputs, "python", "-c", IN_TURN, *JOBS[extra])


@pytest.mark.slow
def test_with_no_extras_the_last_commit_trains_and_audits(saved_model, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    environment = Environment(f"git+{ROOT.as_uri()}", tmp_path / "environment")
    assert "audit" in environment.run(tmp_path, "sparring", "--help")
    common = "fashion-mnist --eps 0.1 --limit 20 --out"
    train = f"train cnn-small {common} trained --recipe fast --steps 2 --test-limit 4"
    audit = f"audit {saved_model} {common} run --effort quick"
    environment.run(tmp_path, "python", "-c", IN_TURN, train, audit)
    report = sparring.load_report(tmp_path / "run")
    assert 0 < report.results[0].robust < report.clean
    for name in ("run/report.html", "trained/report.html", "trained/standalone.py"):
        assert (tmp_path / name).stat().st_size
