import json
import shutil

import pytest
import torch
import transformers

import sparring
from sparring.core.errors import InputError
from sparring.core.preprocessing import Preprocessing
from sparring.data.resizing import fit
from sparring.loading import load_model


@pytest.fixture
def folder(tmp_path):
    labels = {0: "cat", 1: "dog, large", 2: "eel"}
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic", id2label=labels
    )
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 24, "width": 32}).save_pretrained(tmp_path)
    return tmp_path


def transform_of(processor):
    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {"size": {"height": 24, "width": 32}}),
        ("ConvNext", {"size": {"shortest_edge": 64}, "crop_pct": 0.875}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("CLIP", {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}),
        *(
            (family, {})
            for family in ("DeiT", "Levit", "PoolFormer", "EfficientNet", "MobileNetV2")
        ),
    ],
)
def test_preprocessing_is_the_processors_own(folder, assert_same_pixels, family, settings):
    processor = getattr(transformers, f"{family}ImageProcessor")(**settings)
    processor.save_pretrained(folder)
    model = load_model(f"hf:{folder}", device="cpu")
    assert (model.classes.names, model.notes) == (("cat", "dog, large", "eel"), ())
    assert_same_pixels(model, transform_of(processor))


@pytest.mark.parametrize("width", [41, 43])
def test_an_uneven_crop_starts_where_the_processors_does(folder, width):
    settings = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    processor = transformers.CLIPImageProcessor(**settings)
    processor.save_pretrained(folder)
    model = load_model(f"hf:{folder}", device="cpu")
    image = torch.randint(0, 256, (3, 32, width), dtype=torch.uint8)
    x = torch.tensor(fit(image.numpy(), model.preprocessing))[None] / 255
    torch.testing.assert_close(model.normalised(x)[0], transform_of(processor)(image))


def test_a_processor_that_puts_blue_first(folder):
    processor = transformers.MobileViTImageProcessor(size=16, crop_size=16)
    processor.save_pretrained(folder)
    network = transformers.AutoModelForImageClassification.from_pretrained(folder)
    image = torch.randint(0, 256, (3, 16, 16), dtype=torch.uint8)
    expected = network(transform_of(processor)(image)[None]).logits
    torch.testing.assert_close(
        load_model(f"hf:{folder}", device="cpu")(image[None] / 255), expected
    )


def test_a_loaded_module_brings_its_processor_too(folder):
    network = transformers.AutoModelForImageClassification.from_pretrained(folder)
    model = load_model(network)
    assert model.preprocessing == Preprocessing(3, (24, 32), (24, 32), "bilinear")
    assert model.mean.flatten().tolist() == [0.5] * 3
    assert model.classes.names[2] == "eel"


@pytest.mark.parametrize("content", [None, "{", '{"image_processor_type": "Unheard"}', "[]"])
def test_without_its_processor_the_preprocessing_must_be_stated(folder, content):
    file = folder / "preprocessor_config.json"
    file.unlink() if content is None else file.write_text(content)
    network = transformers.AutoModelForImageClassification.from_pretrained(folder)
    for model in (f"hf:{folder}", network):
        for given in ({}, {"size": (16, 16)}, {"mean": [0.5]}):
            with pytest.raises(InputError, match=r"image processor .* --mean and --std"):
                load_model(model, **given)
        loaded = load_model(model, size=(16, 16), mean=[0.5], std=[0.25])
        assert (loaded.notes, loaded.std.flatten().tolist()) == ((), [0.25] * 3)


def test_a_revision_chooses_the_commit_that_is_reported(folder, tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("hub")
    repository, commits = cache / "models--owner--net", {"main": "a" * 40, "old": "b" * 40}
    (repository / "refs").mkdir(parents=True)
    for side, (branch, commit) in zip((8, 12), commits.items(), strict=True):
        (repository / "refs" / branch).write_text(commit)
        snapshot = shutil.copytree(folder, repository / "snapshots" / commit)
        transformers.ViTImageProcessor(size=side).save_pretrained(snapshot)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for suffix, commit, side in (("", "a", 8), ("@old", "b", 12), ("@" + "b" * 40, "b", 12)):
        model = load_model(f"hf:owner/net{suffix}", device="cpu")
        assert (model.revision, model.preprocessing.size) == (commit * 40, (side, side))
    report = sparring.predict(model, torch.rand(2, 3, 12, 12), out=cache / "run")
    assert report.model.revision == "b" * 40
    assert "b" * 40 in (cache / "run" / "report.html").read_text()
    assert model.replaced(digest="of other weights").revision is None
    for name in ("owner/net@none", "owner/net@", f"{folder}@main"):
        with pytest.raises(InputError, match="@REVISION"):
            load_model(f"hf:{name}")


def test_weights_replace_the_repositorys(folder, images):
    plain = load_model(f"hf:{folder}", device="cpu")
    state = plain.network.state_dict()
    torch.save(state | {"classifier.1.bias": state["classifier.1.bias"] + 1}, folder / "w.pt")
    model = load_model(f"hf:{folder}", weights=folder / "w.pt", device="cpu")
    torch.testing.assert_close(model(images), plain(images) + 1)
    torch.save({"other": torch.ones(1)}, folder / "w.pt")
    with pytest.raises(InputError, match=r"w\.pt' do not fit"):
        load_model(f"hf:{folder}", weights=folder / "w.pt")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["OwlViTForObjectDetection"]}, "needs text"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "never runs"),
        ({"hidden_sizes": [8]}, "do not fit|no trained"),
    ],
)
def test_other_kinds_of_model_are_refused(folder, changes, message):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        load_model(f"hf:{folder}")


def test_a_backbone_does_not_get_a_random_head(folder):
    transformers.ResNetModel.from_pretrained(folder).save_pretrained(folder)
    assert load_model(f"hf:{folder}").task.name == "embed"
    with pytest.raises(InputError, match="no head for --task classify"):
        load_model(f"hf:{folder}", task="classify")


@pytest.mark.parametrize(
    ("problem", "task"), [("multi_label_classification", "multilabel"), ("regression", "regress")]
)
def test_the_configuration_names_the_task(folder, problem, task):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"problem_type": problem}))
    assert load_model(f"hf:{folder}").task.name == task


@pytest.mark.slow
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_from_the_hub(name, assert_same_pixels, capfd):
    model = load_model(f"hf:{name}", device="cpu")
    assert capfd.readouterr().out == ""
    assert (model.classes.names[859], model.notes, model.probe_passes) == ("toaster", (), 2)
    assert len(model.revision) == 40
    assert "n01440764" in model.classes.aliases[0]
    assert_same_pixels(model, transform_of(transformers.AutoImageProcessor.from_pretrained(name)))


def test_a_checkpoint_with_several_sets_in_the_published_names(folder):
    import safetensors.torch

    own = load_model(f"hf:{folder}", device="cpu")
    state = safetensors.torch.load_file(folder / "model.safetensors")
    raw = {f"net.{name}": tensor + 1 for name, tensor in state.items()}
    averaged = {f"module.{name}": tensor for name, tensor in state.items()}
    content = {"model": raw, "model_ema": {**averaged, "n_averaged": torch.tensor(3)}}
    torch.save(content, folder / "w.pt")
    model = load_model(f"hf:{folder}", weights=folder / "w.pt", device="cpu")
    torch.testing.assert_close(model.network.state_dict(), own.network.state_dict())
    assert {"weights-chosen", "weights-left-over"} <= dict(model.notes).keys()
    assert load_model(f"hf:{folder}", weights=f"{folder}/w.pt:net").digest != model.digest
