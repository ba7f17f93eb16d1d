import numpy as np
import pytest
from PIL import Image

BOX = (2, 4, 10, 12)


def test_faulty_boxes_are_mended_and_counted_with_their_file(files):
    faulty = [(5, 5, 5, 9), (10, 12, 2, 4), (30, -5, 50, 10), (41, 0, 50, 10), (50, 0, 60, 10)]
    files.picture("a.jpg")
    files.picture("b.jpg")
    images = {"a.jpg": [(1, *box) for box in faulty], "b.jpg": [(1, 3, 3, 3, 3)]}
    files.coco("boxes.json", {1: "cat"}, images)
    assert files.read() == {"a.jpg": [("cat", *BOX), ("cat", 30, 0, 40, 10)], "b.jpg": []}
    a, b = "'a.jpg' of boxes.json", "'b.jpg' of boxes.json"
    assert {code: message.partition(": ")[2] for code, message in files.open().notes} == {
        "boxes-without-area": f"2, in {a}, {b}.",
        "boxes-swapped": f"1, in {a}.",
        "boxes-clipped": f"1, in {a}.",
        "boxes-outside": f"2, in {a}.",
        "images-without-boxes": f"1, in {b}.",
    }


@pytest.mark.parametrize(
    ("stated", "expected", "codes"),
    [
        ((80, 80), (1, 1, 5, 3), ["boxes-rescaled"]),
        ((0, 0), BOX, []),
        ((20, 40), BOX, ["stated-size-wrong"]),
        ((4, 4), BOX, ["stated-size-wrong"]),
    ],
)
def test_a_stated_size_that_is_not_the_pictures(files, stated, expected, codes):
    files.picture("a.jpg")
    files.xml("a.xml", ("cat", *BOX), size=stated)
    assert files.read() == {"a.jpg": [("cat", *expected)]}
    assert [code for code, _ in files.open().notes] == codes


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_an_exif_rotation_turn_with_the_picture(files, orientation, suffix):
    picture, exif = Image.new("L", (40, 20)), Image.Exif()
    picture.paste(255, BOX)
    exif[0x0112] = orientation
    picture.save(files.root / f"a.{suffix}", exif=exif, lossless=True)
    files.xml("a.xml", ("cat", *BOX), size=(40, 20))
    source = files.open()
    rows, columns = np.nonzero(source.read(0)[0])
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert source.boxes(0)[0, :4].tolist() == seen
    files.xml("a.xml", ("cat", *seen), size=(20, 40))
    assert files.open().boxes(0)[0, :4].tolist() == seen


def test_exif_that_follows_a_pngs_pixels_counts(files):
    exif, file = Image.Exif(), files.root / "a.png"
    exif[0x0112] = 6
    Image.new("L", (40, 20)).save(file, exif=exif)
    content = file.read_bytes()
    start, end = content.index(b"eXIf") - 4, content.index(b"IDAT") - 4
    file.write_bytes(content[:start] + content[end:-12] + content[start:end] + content[-12:])
    source = files.open()
    assert source.size(0) == source.read(0).shape[1:] == (40, 20)
