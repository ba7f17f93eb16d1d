import copy
import json
import math
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data.resizing import fit
from sparring.loading import load_model, renewed, save_model, trainable_copy, with_new_head
from sparring.loading.saved.architectures import find_blueprint

SAMPLE = Path(__file__).parent / "saved_format_1"
PETS = Classes(("cat", "dog", "eel"))


@pytest.mark.parametrize("name", ["cnn-small", "cnn"])
def test_a_saved_folder_is_the_same_model(name, images, tmp_path):
    classes = Classes(("<script>", "é"), (("n01",), ()))
    model = load_model(name, data_shape=(3, 8, 12), classes=classes, mean=[0.3], std=[0.2])
    model.cpu().network.to(memory_format=torch.channels_last)
    save_model(model, tmp_path / "run")
    again = load_model(tmp_path / "run", device="cpu")
    assert {p.name for p in (tmp_path / "run").iterdir()} == {
        "model.json",
        "model.safetensors",
        "standalone.py",
    }
    torch.testing.assert_close(again(images), model(images))
    assert (again.classes, again.preprocessing) == (classes, model.preprocessing)
    assert (again.digest, again.notes, again.configured) == (model.digest, (), True)


def test_the_stored_capsules_still_give_their_activations():
    model = load_model(SAMPLE.with_name("saved_capsules_format_1"), device="cpu")
    x = torch.arange(576.0).view(1, 1, 24, 24) % 7 / 7
    assert model(x).exp()[0].tolist() == pytest.approx([0.1226, 0.3429], abs=2e-4)


def made_up_weights(shapes):
    """Weights by a formula, as real ones are too large to keep."""
    weights = {}
    for number, (name, shape) in enumerate(shapes.items()):
        values = (number + torch.arange(math.prod(shape)).double().square() % 101).sin().view(shape)
        values = 1 + values / 2 if len(shape) < 2 else values / math.prod(shape[1:]) ** 0.5
        weights[name] = values.long() if name.endswith("tracked") else values.float()
    return weights


@pytest.mark.parametrize("name", ["cnn", "resnet", "detector"])
def test_stored_built_in_networks_keep_their_layers_and_answers(name, tmp_path):
    stored = json.loads((SAMPLE.with_name("saved_networks_format_1") / f"{name}.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(stored["model.json"]))
    safetensors.torch.save_file(made_up_weights(stored["shapes"]), tmp_path / "model.safetensors")
    answer = load_model(tmp_path, device="cpu")(torch.arange(256.0).view(1, 1, 16, 16) % 7 / 7)
    assert answer.flatten()[-10:].tolist() == pytest.approx(stored["answer"], rel=1e-3, abs=1e-4)


def test_the_stored_sample_still_opens():
    model = load_model(SAMPLE, device="cpu")
    assert model.classes.names == ("dark", "light")
    assert model.preprocessing == Preprocessing(1, (4, 4))
    assert model(torch.ones(1, 1, 4, 4))[0].tolist() == pytest.approx([0.1129, -0.0819], abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3, "new": 1}, "format 3.*Upgrade Sparring"),
        ({"architecture": "net.py:make"}, "not built in"),
        ({"classes": {"names": ["a", "b", "c"]}}, "do not fit"),
        ({"preprocessing": {"channels": 1}}, "preprocessing.size"),
        ({"preprocessing": {"channels": 0, "size": [4, 4]}}, "cannot be 0 x 4 x 4"),
        ({"preprocessing": {"channels": 1, "size": [4, 4], "resize": 0}}, "cannot be resized"),
        ({"classes": {"names": ["a", "b"], "aliases": [["c"]]}}, "aliases"),
        ({"probabilities": True}, "probabilities"),
        ({"std": [0]}, "std"),
    ],
)
def test_a_bad_description_is_refused(tmp_path, changes, message):
    path = shutil.copytree(SAMPLE, tmp_path / "run") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        load_model(path.parent)


STORED = json.loads((SAMPLE.with_name("saved_format_2") / "model.json").read_text())
PLACES = [
    *((None, key) for key in (*STORED, "task", "own_task", "image_size", "config")),
    *((part, key) for part in ("preprocessing", "classes") for key in STORED[part]),
]
VALUES = st.recursive(
    st.sampled_from([None, True, False, -1, 0, 1, 2, 5, 10**12, 0.5, math.nan, "", "a", "crop"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("names"), inner),
    max_leaves=3,
)


def test_any_description_is_refused_or_followed(tmp_path):
    path = shutil.copytree(SAMPLE, tmp_path / "run") / "model.json"
    network, picture = load_model(SAMPLE, device="cpu").network, torch.rand(1, 9, 7).numpy()

    @settings(max_examples=200)
    @given(st.sampled_from(PLACES), VALUES)
    def check(place, value):
        fields, (part, key) = copy.deepcopy(STORED), place
        (fields[part] if part else fields)[key] = value
        path.write_text(json.dumps(fields))
        try:
            model, refusal = load_model(path.parent, device="cpu"), ""
        except InputError as error:
            model, refusal = None, str(error).replace(str(tmp_path), "")
        assert len(refusal) < 400
        if model is not None:
            x = torch.tensor(fit(picture, model.preprocessing))[None]
            (mean,), (std,) = fields["mean"] or [0], fields["std"] or [1]
            torch.testing.assert_close(model(x), network((x - float(mean)) / float(std)))
            assert len(model.classes.aliases) in (0, len(model.classes))

    check()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_description_that_an_editor_has_saved(tmp_path, encoding):
    path = shutil.copytree(SAMPLE, tmp_path / "run") / "model.json"
    path.write_text(path.read_text().replace("light", "pâle"), encoding, newline="\r\n")
    assert load_model(path.parent).classes.names == ("dark", "pâle")


def tiny_transformer(family):
    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.DeiTConfig(**small, intermediate_size=8, image_size=16, patch_size=8)
    if family == "deit":
        return transformers.DeiTForImageClassificationWithTeacher(config)
    config = transformers.TimmWrapperConfig(architecture="test_resnet", num_labels=4)
    return transformers.TimmWrapperForImageClassification(config)


def library_model(kind, folder):
    if kind == "torchvision":
        weights = folder / "weights.pt"
        torch.save(torchvision.models.squeezenet1_1(num_classes=4).state_dict(), weights)
        return load_model("torchvision:squeezenet1_1", weights=weights, size=(32, 32), device="cpu")
    if kind in ("deit", "wrapped"):
        return load_model(tiny_transformer(kind), size=(16, 16), mean=[0.4])
    if kind == "blue-first":
        tiny_transformer("deit").save_pretrained(folder)
        transformers.MobileViTImageProcessor(size=16, crop_size=16).save_pretrained(folder)
        return load_model(f"hf:{folder}", device="cpu")
    settings = {"img_size": 32} if "vit" in kind else {"in_chans": 1}
    network = timm.create_model(kind, **settings)
    return load_model(
        network, size=(32, 32), channels=settings.get("in_chans"), mean=[0.4], std=[1]
    )


@pytest.mark.parametrize(
    "kind", ["test_resnet", "test_vit", "torchvision", "deit", "wrapped", "blue-first"]
)
def test_a_librarys_network_with_a_new_head_opens_by_name(kind, tmp_path):
    model, _ = with_new_head(trainable_copy(library_model(kind, tmp_path)), PETS, 0)
    x = torch.rand(2, *model.preprocessing.shape)
    model(x).sum().backward()  # moves BatchNorm's statistics
    model = renewed(model, "trained").eval()
    for folder in (tmp_path / "first", tmp_path / "second"):
        assert save_model(model, folder) == []
        assert not (folder / "model.onnx").exists()
        again = load_model(folder, device="cpu")
        torch.testing.assert_close(again(x), model(x))
        assert (again.classes, again.preprocessing) == (PETS, model.preprocessing)
        assert (again.digest, again.normalisation()) == (model.digest, model.normalisation())
        model = trainable_copy(again).eval()


def test_a_transformer_takes_another_size_and_is_saved_at_it(tmp_path):
    network, x = tiny_transformer("deit").eval(), torch.rand(2, 3, 24, 32)
    network.deit.embeddings.position_embeddings.data.normal_()
    expected = network(x, interpolate_pos_encoding=True).logits
    network.save_pretrained(tmp_path / "hub")
    sized = {"mean": [0], "std": [1], "size": (24, 32), "device": "cpu"}
    for model in (load_model(f"hf:{tmp_path}/hub", **sized), load_model(network, **sized)):
        torch.testing.assert_close(model(x), expected)
    with pytest.raises(ValueError, match="size"):  # the caller's module is as it was
        network(x)

    trainee = trainable_copy(model)
    trainee(x).sum().backward()
    assert trainee.network.deit.embeddings.position_embeddings.grad.any()
    assert network.deit.embeddings.position_embeddings.grad is None
    assert save_model(trainee, tmp_path / "run") == []
    alone = runpy.run_path(str(tmp_path / "run/standalone.py"))["load"]()
    for each in (load_model(tmp_path / "run", device="cpu"), alone):
        torch.testing.assert_close(each(x), expected)


def test_a_depth_estimator_opens_by_its_configuration(tmp_path):
    blocks = {"depths": [1] * 4, "hidden_sizes": [4] * 4, "num_attention_heads": [1] * 4}
    config = transformers.GLPNConfig(**blocks, decoder_hidden_size=4, initializer_range=0.5)
    network, x = transformers.GLPNForDepthEstimation(config).eval(), torch.rand(2, 3, 32, 32)
    network.save_pretrained(tmp_path / "hub")
    model = load_model(f"hf:{tmp_path}/hub", size=(32, 32), mean=[0], std=[1], device="cpu")
    assert save_model(model, tmp_path / "run") == []
    assert not (tmp_path / "run/model.onnx").exists()
    for each in (model, load_model(tmp_path / "run", device="cpu")):
        assert each.task.name == "regress"
        torch.testing.assert_close(each(x).flatten(1), network(x).predicted_depth.flatten(1))


def test_an_altered_librarys_network_is_not_saved_under_its_name():
    network = timm.create_model("test_resnet")
    assert find_blueprint(load_model(network, size=(32, 32))) is not None
    network.act1 = nn.Tanh()
    assert find_blueprint(load_model(network, size=(32, 32))) is None


@pytest.mark.parametrize("name", ["timm:local-dir:.", "torchvision:ssd300_vgg16", "hf:bert"])
def test_a_folder_can_only_name_a_registered_classifier(name, tmp_path):
    path = shutil.copytree(SAMPLE, tmp_path / "run") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"architecture": name}))
    with pytest.raises(InputError, match=r"no classifier|Unrecognized configuration"):
        load_model(path.parent)


def test_keys_that_name_code_are_ignored(tmp_path):
    model = library_model("deit", tmp_path)
    save_model(model, tmp_path)
    fields = json.loads((tmp_path / "model.json").read_text())
    fields["config"] |= {"auto_map": {"AutoConfig": "a.B"}, "attn_implementation": "unknown"}
    (tmp_path / "model.json").write_text(json.dumps(fields))
    config = load_model(tmp_path).network.config
    assert (hasattr(config, "auto_map"), config._attn_implementation) == (False, "sdpa")


def test_the_users_own_network_opens_through_onnx(net, images, assert_same, tmp_path, capfd):
    loaded = load_model(net, size=(8, 12), mean=[0.3], std=[0.2])
    model, _ = with_new_head(trainable_copy(loaded), PETS, 0)
    assert save_model(model, tmp_path) == []
    assert capfd.readouterr() == ("", "")
    assert model.network.training

    again = load_model(tmp_path, mean=[0.3], device="cpu")
    assert_same(again, model.eval())
    assert (again.classes, again.notes) == (PETS, ())
    with pytest.raises(InputError, match="Drop --std"):
        load_model(tmp_path, std=[0.5])
    with pytest.raises(InputError, match=r"FILE.py:factory --weights .*model\.safetensors"):
        trainable_copy(again)

    for weights in (tmp_path, tmp_path / "model.safetensors"):  # that mend
        resumed = load_model(net, weights=weights)
        torch.testing.assert_close(resumed(images), model(images))
        assert resumed.classes == PETS

    save_model(load_model(SAMPLE), tmp_path)
    assert not (tmp_path / "model.onnx").exists()


def test_without_the_extra_the_weights_still_load_in_the_users_class(tmp_path, monkeypatch):
    def make():
        layers = [nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(2, 2), nn.Linear(2, 2)]
        layers[3].weight = layers[2].weight
        return nn.Sequential(*layers).to(memory_format=torch.channels_last)

    monkeypatch.setitem(sys.modules, "onnxscript", None)
    network, fresh, x = make(), make(), torch.rand(2, 3, 3, 3)
    [(code, message)] = save_model(load_model(network, size=(3, 3)), tmp_path)
    assert (code, "'onnx' extra" in message) == ("onnx-not-saved", True)
    fresh.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    torch.testing.assert_close(fresh(x), network(x))
    with pytest.raises(InputError, match=r"FILE\.py:factory --weights"):
        load_model(tmp_path)
