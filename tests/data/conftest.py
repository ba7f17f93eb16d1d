import numpy as np
import pytest
from PIL import Image

from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data import Images, open_source


@pytest.fixture(scope="session")
def prepare():
    """Data to Images, for a model that by default takes just what the data holds."""

    def prepare(data, classes=None, preprocessing=None, split="test", **options):
        source = open_source(data, split=split)
        if isinstance(classes, int):
            classes = Classes.numbered(classes)
        elif isinstance(classes, list):
            classes = Classes(tuple(classes))
        classes = classes or source.own_classes() or Classes.numbered(2)
        preprocessing = preprocessing or Preprocessing(source.shape[0], source.shape[1:])
        return Images(source, preprocessing, classes, **options)

    return prepare


@pytest.fixture(scope="session")
def load(prepare):
    """Data to one batch of all its images."""

    def load(*args, **options):
        images = prepare(*args, **options)
        return images.batch(images.indices)

    return load


@pytest.fixture
def pictures(tmp_path):
    """Writes 4 x 4 grey pictures whose brightness is their place in the call."""

    def write(*names):
        for level, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), level).save(tmp_path / name)
        return tmp_path

    return write


@pytest.fixture
def x():
    return np.random.default_rng(0).integers(0, 256, (6, 3, 8, 10), np.uint8)
