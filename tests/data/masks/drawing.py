"""Small sets of masks on disk, and what a model is given of them."""

import numpy as np
from PIL import Image

from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data import Images, LabelOptions, open_source
from sparring.options.shared import DataOptions

SIZE = (12, 16)
TRUTH = np.zeros((3, *SIZE), np.uint8)
TRUTH[:, 2:7, 3:9], TRUTH[1:, 6:, 10:], TRUTH[2, 0, :5] = 1, 2, 255
COLOURS = np.zeros((256, 3), np.uint8)
COLOURS[:3], COLOURS[255] = [(70, 130, 180), (128, 128, 128), (0, 0, 142)], (0, 0, 0)


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(path, **options)


def write(root, masks, image="images/{}.jpg", mask="masks/{}.png"):
    for number, own in enumerate(masks):
        size = np.asarray(own).shape[:2]
        save(root / image.format(number), np.full((*size, 3), 40 * number, np.uint8))
        save(root / mask.format(number), own)
    return root


def with_palette(mask, colours):
    picture = Image.fromarray(mask)
    picture.putpalette(np.asarray(colours, np.uint8).tobytes())
    return picture


def opened(data, classes=3, *, split="test", fitting=None, skip_damaged=False, **options):
    source = open_source(
        data, split=split, options=LabelOptions.of(DataOptions.checked(**options), kind="masks")
    )
    classes = Classes.numbered(classes) if isinstance(classes, int) else Classes(classes)
    fitting = fitting or Preprocessing(source.shape[0], source.shape[1:])
    return Images(source, fitting, classes, skip_damaged=skip_damaged, fit_arrays=True)


def read(*arguments, **options):
    images = opened(*arguments, **options)
    return images.batch(images.indices).y.numpy()
