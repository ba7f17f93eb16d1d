"""The models and images on which everything is measured."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import sparring
from sparring.data import Images, open_source

PUBLIC = Path(os.environ.get("SPARRING_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
CLASSIFIERS, RESNET_20 = PUBLIC / "classifiers", PUBLIC / "resnet20"
# All of it, where Debian's dataset-fashion-mnist puts it.
FASHION = Path(os.environ.get("SPARRING_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
CACHE = Path(__file__).with_name(".cache")
# Each attack from a random start, under the optimiser that most recipes have.
FRESH_PGD = ("--attack-steps", 5, "--optimiser", "adamw")


@dataclass(frozen=True)
class Subject:
    data: str | Path
    eps: dict[str, float]  # by norm; but for Linf, about where the peer breaks half
    proved: int | None = None  # images proved robust at the Linf eps
    images: int | None = None  # the first of the data; all by default
    training: dict[str, object] = field(default_factory=dict)  # on all of Fashion-MNIST
    model: str | None = None  # a MODEL; by default, the name up to its comma


SUBJECTS = {
    "wk17a": Subject(
        CLASSIFIERS / "mnist500.npz", {"linf": 0.1, "l2": 1.1, "l1": 4.0, "l0": 8}, 476
    ),
    "mnist_cnn_a_adv": Subject(
        CLASSIFIERS / "mnist200.npz", {"linf": 0.3, "l2": 1.6, "l1": 5.25, "l0": 9}, 152
    ),
    "cifar_cnn_a_adv": Subject(
        CLASSIFIERS / "cifar200.npz", {"linf": 2 / 255, "l2": 0.5, "l1": 3.75, "l0": 5}, 97
    ),
    "cifar_cnn_a_mix": Subject(
        CLASSIFIERS / "cifar200.npz", {"linf": 2 / 255, "l2": 0.4375, "l1": 3.75, "l0": 5}, 96
    ),
    "demo": Subject("fashion-mnist", {"linf": 0.1, "l2": 1.25}, images=200),
    "cnn-small, pgd": Subject(
        "fashion-mnist",
        {"l2": 0.7},
        images=200,
        training={"recipe": "pgd"},
    ),
    "transformer, pgd": Subject(
        "fashion-mnist",
        {"linf": 0.1},
        images=100,
        training={"epochs": 3, "attack_steps": 2, "optimiser": "adamw", "size": 28, "channels": 1},
        model=f"{Path(__file__).with_name('networks.py')}:Transformer",
    ),
    **{
        f"ResNet-20, {name}": Subject(
            CLASSIFIERS / "cifar200.npz",
            {"linf": 8 / 255},
            images=images,
            model=f"{RESNET_20 / 'net.py'}:{name}",
        )
        for name, images in {"at7": 40, "at100": 40, "pni": 20}.items()
    },
}


def model_path(name):
    """A public model's file; or the folder of one of ours, which is trained once."""
    if SUBJECTS[name].proved is not None:
        return CLASSIFIERS / f"{name}.onnx"
    if SUBJECTS[name].model and not SUBJECTS[name].training:
        return SUBJECTS[name].model
    from sparring.commands.demo.run import trained
    from sparring.loading import save_model

    folder = CACHE / name
    if (folder / "model.json").exists():
        return folder
    if training := SUBJECTS[name].training:
        network = SUBJECTS[name].model or name.split(",")[0]
        sparring.train(
            network, FASHION, eps=0.1, test_limit=10, out=folder, resume=True, **training
        )
    else:
        save_model(trained(hardened=True), folder)
    return folder


def opened(name, images=None):
    """The model, frozen as the peers run it fastest, and its images and labels."""
    subject = SUBJECTS[name]
    source = open_source(subject.data)
    shape = {"channels": source.shape[0], "size": source.shape[1:]} if subject.model else {}
    model = sparring.load_model(model_path(name), device="cpu", **shape).requires_grad_(False)
    count = min(images or subject.images or len(source), len(source))
    batch = Images(source, model.preprocessing, model.classes).batch(range(count))
    return model, batch.x, batch.y
