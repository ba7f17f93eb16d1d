"""Encoders are read with their libraries' own pooling, and CLIP as a zero-shot classifier."""

import json

import pytest
import torch

import sparring
from sparring import InputError
from sparring.loading import save_model

transformers = pytest.importorskip("transformers")
TINY = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION = TINY | {"image_size": 16, "patch_size": 8}
PLAIN = {"mean": 0, "std": 1, "size": 16}
X = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=["CLIP", "Siglip"])
def clip(request, tmp_path_factory):
    folder, letters = tmp_path_factory.mktemp("clip"), "abcdefghijklmnopqrstuvwxyz."
    words = [*letters, *(f"{each}</w>" for each in letters), "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({word: at for at, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = transformers.CLIPTokenizer.from_pretrained(folder)
    text = TINY | {"vocab_size": 56, "bos_token_id": 54, "eos_token_id": 55, "pad_token_id": 55}
    config = getattr(transformers, f"{request.param}Config")(text_config=text, vision_config=VISION)
    network = getattr(transformers, f"{request.param}Model")(config).eval()
    for part in (network, tokenizer):
        part.save_pretrained(folder)
    padding = {"padding": "max_length", "max_length": 64} if request.param == "Siglip" else {}

    def answer(texts):
        tokens = tokenizer(texts, return_tensors="pt", **{"padding": True} | padding)
        return network(**tokens, pixel_values=X)

    return f"hf:{folder}", answer


def test_with_classes_it_gives_transformers_own_logits(clip):
    name, answer = clip
    for prompt in (None, "a {} pet"):
        model = sparring.load_model(name, classes=["cat", "hamster"], prompt=prompt, **PLAIN)
        texts = [(prompt or "This is a photo of {}.").format(each) for each in ("cat", "hamster")]
        torch.testing.assert_close(model(X), answer(texts).logits_per_image, atol=1e-4, rtol=0)
    report = sparring.audit(model, X, 0.3, effort="quick")
    assert (report.task, report.results[0].inconclusive) == ("classify", 0)


def test_without_classes_it_is_its_image_encoder(clip):
    name, answer = clip
    model = sparring.load_model(name, **PLAIN)
    assert model.task.name == "embed"
    assert torch.cosine_similarity(model(X), answer(["a"]).image_embeds).min() > 0.9999
    larger = sparring.load_model(name, classes=["cat", "hamster"], **PLAIN | {"size": 24})
    assert larger(torch.rand(3, 3, 24, 24)).shape == (3, 2)
    with pytest.raises(InputError, match="--prompt is for"):
        sparring.load_model(name, prompt="{}", **PLAIN)


@pytest.mark.parametrize("kind", ["Dinov2Model", "ViTForImageClassification"])
def test_a_transformer_gives_its_pooled_output_or_its_class_token(kind, tmp_path):
    kind = getattr(transformers, kind)
    network = kind(kind.config_class(**VISION)).eval()
    network.save_pretrained(tmp_path / "hub")
    task = None if network.base_model is network else "embed"
    model = sparring.load_model(f"hf:{tmp_path / 'hub'}", task=task, **PLAIN)
    expected = network.base_model(X).last_hidden_state[:, 0]
    assert save_model(model, tmp_path / "run") == []
    assert not (tmp_path / "run" / "model.onnx").exists()
    for each in (model, sparring.load_model(tmp_path / "run")):
        assert each.task.name == "embed"
        torch.testing.assert_close(each(X), expected)


def test_timm_gives_its_pooled_features(tmp_path):
    network = pytest.importorskip("timm").create_model("test_resnet").eval()
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    name, expected = "timm:test_resnet", network.forward_head(network.forward_features(X), True)
    model = sparring.load_model(name, weights=tmp_path / "weights.pt", task="embed", **PLAIN)
    save_model(model, tmp_path / "run")
    network.reset_classifier(0)
    others = [(tmp_path / "run", {}), (name, {"weights": tmp_path / "run"}), (network, PLAIN)]
    for each in (model, *(sparring.load_model(own, **options) for own, options in others)):
        assert each.task.name == "embed"
        torch.testing.assert_close(each(X), expected)
