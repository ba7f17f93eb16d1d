import copy
import io
import json
import zipfile

import pytest
import torch

from sparring.core.errors import InputError
from sparring.loading import load_model

pytestmark = pytest.mark.filterwarnings("ignore")

DYNAMIC = ({0: torch.export.Dim("rows", min=2, max=4)},)


@pytest.fixture
def export(tmp_path):
    def write(module, x, shapes=None):
        path = tmp_path / "model.pt2"
        torch.export.save(torch.export.export(module, (x,), dynamic_shapes=shapes), path)
        return path

    return write


def rewrite(path, suffix, change):
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in records.items():
            archive.writestr(name, change(content) if name.endswith(suffix) else content)


@pytest.mark.parametrize(("rows", "shapes"), [(1, None), (3, None), (3, DYNAMIC)])
@pytest.mark.parametrize("network", ["net", "transformer"])
def test_any_batch_works_in_one_call(
    network, request, images, export, assert_same, calls_in, rows, shapes
):
    module = request.getfixturevalue(network)
    model = load_model(export(module, images[:rows], shapes), device="cpu").eval()
    assert (model.preprocessing.size, model.notes) == ((8, 12), ())
    assert_same(model, module)
    calls = calls_in(copy.deepcopy(model.network), images)
    assert calls.count("conv2d") + calls.count("convolution") == 1


def test_an_exported_module_is_taken_as_an_object(net, wrap, images, assert_same):
    program = torch.export.export(wrap(lambda n, x: {"logits": n(x)}), (images[:2],))
    module = program.module()
    code = module.code
    assert_same(load_model(module), net)
    assert module.code == code
    assert load_model(program).digest == load_model(module).digest


def test_training_mode_is_left(net, images, export, assert_same):
    module = torch.nn.Sequential(copy.deepcopy(net), torch.nn.Dropout()).train()
    model = load_model(export(module, images), device="cpu")
    assert [code for code, _ in model.notes] == ["exported-in-training-mode"]
    assert_same(model, net)


def test_sample_inputs_and_guards_are_never_run(net, images, export, tmp_path):
    marker = tmp_path / "ran"

    class Touching:
        def __reduce__(self):
            return open, (str(marker), "w")

    def with_guard(content):
        return json.dumps(json.loads(content) | {"guards_code": [f"open({str(marker)!r}, 'w')"]})

    torch.save(Touching(), pickled := io.BytesIO())
    path = export(net, images)
    rewrite(path, "sample_inputs/model.pt", lambda _: pickled.getvalue())
    rewrite(path, "models/model.json", with_guard)
    torch.testing.assert_close(load_model(path, device="cpu")(images), net(images))
    assert not marker.exists()


@pytest.mark.parametrize(
    ("record", "old", "new", "message"),
    [
        ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true', "pickled object"),
        ("models/model.json", b"Symbol(", b"print(", "not plain arithmetic"),
        ("models/model.json", b"torch.ops.aten.relu.default", b"torch.load", "call to 'torch.load"),
        ("models/model.json", b'"relu"', b'"relu()"', "not a plain word"),
        ("models/model.json", b"{", b"", "damaged"),
    ],
)
def test_archives_that_could_run_code_are_refused(net, images, export, record, old, new, message):
    path = export(net, images[:3], DYNAMIC)
    rewrite(path, record, lambda content: content.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_model(path)


def test_options_that_cannot_apply_are_refused(net, images, export):
    path = export(net, images)
    with pytest.raises(InputError, match="--weights cannot be used"):
        load_model(path, weights="w.pt")
    with pytest.raises(InputError, match="fixed at 3 x 8 x 12"):
        load_model(path, channels=1)
