import numpy as np
import pytest
from PIL import Image, ImageOps

from sparring import InputError
from sparring.core.preprocessing import Preprocessing
from sparring.data import LabelOptions, open_source
from tests.data.masks.drawing import COLOURS, SIZE, TRUTH, opened, read, save, with_palette, write

BINARY = (TRUTH == 1).astype(np.uint8)
VOC = np.zeros((256, 3), np.uint8)
VOC[1], VOC[2], VOC[255] = (128, 0, 0), (0, 128, 0), (224, 224, 192)
TABLE = "name,r,g,b\nsky,70,130,180\nwall,128,128,128\ncar,0,0,142\nvoid,0,0,0\n"


def shrunk(colours):
    """As an optimiser leaves it, with a palette of only its own colours."""
    own, indices = np.unique(colours.reshape(-1, 3), axis=0, return_inverse=True)
    return with_palette((len(own) - 1 - indices).reshape(SIZE).astype(np.uint8), own[::-1])


@pytest.mark.parametrize(
    "stored",
    [
        lambda mask: mask,
        lambda mask: mask.astype(np.uint16),
        lambda mask: np.stack([mask] * 3, 2),
        lambda mask: np.stack([mask] * 3 + [np.full_like(mask, 255)], 2),
        lambda mask: with_palette(mask, COLOURS),
        lambda mask: VOC[mask],
        lambda mask: shrunk(VOC[mask]),
        lambda mask: shrunk(np.stack([mask] * 3, 2)),
    ],
)
def test_each_way_to_store_classes_reads_alike(tmp_path, stored):
    assert (read(write(tmp_path, map(stored, TRUTH))) == TRUTH).all()


@pytest.mark.parametrize(
    "stored",
    [
        lambda mask: mask,
        lambda mask: 255 * mask,
        lambda mask: mask.astype(bool),
        lambda mask: 65535 * mask.astype(np.uint16),
        lambda mask: mask[..., None] * np.uint8([255, 0, 0]),
        lambda mask: mask[..., None] * np.uint8([0, 0, 0, 255]),
        lambda mask: with_palette(mask, [(0, 0, 0), (255, 255, 255)]),
    ],
)
def test_two_values_are_two_classes(tmp_path, stored):
    masks = np.concatenate([0 * BINARY[:1], BINARY])
    assert (read(write(tmp_path, map(stored, masks)), 2) == masks).all()


def test_255_is_no_class_on_request_and_is_never_guessed_for_more_classes(tmp_path):
    write(tmp_path, 255 * BINARY)
    assert (read(tmp_path, ignore_index=255) == 255 * BINARY).all()
    with pytest.raises(InputError, match=r"two values, but the model has 3 .* --ignore-index 255"):
        read(tmp_path)


def test_a_limit_does_not_change_what_255_means(tmp_path):
    masks = np.stack([255 * BINARY[0], BINARY[0]])
    source = open_source(write(tmp_path, masks)).only([0])
    assert (read(source, 2) == masks[:1]).all()


def test_a_jpeg_holds_two_classes_and_no_more(tmp_path):
    large = np.kron(TRUTH[1:2], np.ones((8, 8), np.uint8))
    write(tmp_path / "two", np.uint8(255) * (large == 1), mask="masks/{}.jpg")
    assert (read(tmp_path / "two", 2) == (large == 1)).all()
    with pytest.raises(InputError, match="JPEG"):
        read(write(tmp_path / "more", large, mask="masks/{}.jpg"))


@pytest.mark.parametrize("stored", [np.asarray, shrunk])
def test_colours_need_a_table(tmp_path, stored):
    data = write(tmp_path / "data", map(stored, COLOURS[TRUTH]))
    with pytest.raises(InputError, match=r"in colours, such as .* classes.csv"):
        read(data)
    (tmp_path / "own.csv").write_text(TABLE)
    assert (read(data, labels=tmp_path / "own.csv") == TRUTH).all()
    (data / "class_dict.csv").write_text(TABLE)
    assert opened(data).classes.names == ("sky", "wall", "car")
    assert (read(data, ("car", "wall", "sky")) == np.where(TRUTH < 3, 2 - TRUTH, 255)).all()
    save(data / "masks/1.png", np.full((*SIZE, 3), (1, 2, 3), np.uint8))
    with pytest.raises(InputError, match=r"masks/1.png.* the colour 1,2,3"):
        read(data)


def test_a_table_of_colours_only_names_masks_of_indices(tmp_path):
    (write(tmp_path, TRUTH) / "classes.csv").write_text(TABLE)
    assert (read(tmp_path) == TRUTH).all()


def test_grey_levels_are_looked_up(tmp_path):
    write(tmp_path, np.uint8([0, 127, 255])[TRUTH[:2]])
    with pytest.raises(InputError, match="the value 127"):
        read(tmp_path)
    (tmp_path / "_classes.csv").write_text("Pixel Value, Class\n0, air\n127, lung\n255, heart")
    assert (read(tmp_path) == TRUTH[:2]).all()


@pytest.mark.parametrize("levels", [(0, 128, 255), (0, 85, 170), range(255)])
def test_grey_levels_and_blended_edges_are_never_counted_as_classes(tmp_path, levels):
    write(tmp_path, np.resize(np.uint8(levels), (2, *SIZE)))
    for attempt in (open_source(tmp_path).own_classes, lambda: opened(tmp_path)):
        with pytest.raises(InputError, match=r"masks/\d.png.*grey level.*classes.csv"):
            attempt()


def test_a_stray_value_or_size_is_named_before_any_batch(tmp_path):
    write(tmp_path, np.where(TRUTH == 255, np.uint8(3), TRUTH))
    with pytest.raises(InputError, match=r"masks/2.png.* the value 3.*--ignore-index 3"):
        opened(tmp_path)
    assert (read(tmp_path, ignore_index="3") == TRUTH).all()
    save(tmp_path / "masks/2.png", TRUTH[2, :6])
    (tmp_path / "masks/1.png").unlink()
    with pytest.raises(InputError, match=r"images/1.jpg.* no mask"):
        opened(tmp_path)
    assert opened(tmp_path, skip_damaged=True).skipped[2].endswith("its mask is 6 x 16")


def test_labels_that_count_from_1_leave_0_with_no_class(tmp_path):
    (write(tmp_path, TRUTH + np.uint8(1)) / "classes.txt").write_text("a\nb\nc")
    with pytest.raises(InputError, match="--label-shift -1"):
        read(tmp_path)
    assert (read(tmp_path, label_shift=-1) == TRUTH).all()
    assert opened(tmp_path, label_shift=-1).source.own_classes().names == ("a", "b", "c")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/SPLIT/{}.jpg", "masks/SPLIT/{}.png"),
        ("SPLIT/images/{}.JPG", "SPLIT/Masks/{}_mask.png"),
        ("inner/img_dir/SPLIT/{}.jpg", "inner/ann_dir/SPLIT/{}.png"),
        ("SPLIT/{}.png", "SPLIT_labels/{}_L.png"),
        ("images/SPLIT/a/{}.jpg", "annotations/SPLIT/{}.jpg.png"),
    ],
)
def test_splits_lie_inside_or_around(tmp_path, image, mask):
    for split, masks in (("train", TRUTH[:1]), ("val", TRUTH)):
        write(tmp_path, masks, image.replace("SPLIT", split), mask.replace("SPLIT", split))
    save(tmp_path / image.replace("SPLIT", "test").format(0), TRUTH[0])  # which has no masks
    assert (read(tmp_path) == TRUTH).all()
    assert (read(tmp_path, split="train") == TRUTH[:1]).all()
    assert len(open_source(tmp_path, split="train", options=LabelOptions(no_labels=True))) == 1


def test_masks_may_lie_among_their_images(tmp_path):
    assert (read(write(tmp_path, TRUTH, "valid/{}.jpg", "valid/{}_mask.png")) == TRUTH).all()


def test_one_white_mask_among_many_black_ones_is_a_class():
    masks = np.zeros((600, 2, 2), np.uint8)
    masks[301] = 255
    assert (read((masks, masks), 2) == masks // 255).all()


def test_voc_has_its_own_lists_and_names_beside_its_boxes(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    masks = (with_palette(mask, VOC) for mask in TRUTH)
    write(root, masks, "JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    save(root / "JPEGImages/3.jpg", TRUTH[0])
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    files = {
        f"Annotations/{n}.xml": f"<annotation><object><name>cat</name>{box}</object></annotation>"
        for n in range(4)
    }
    files |= {"ImageSets/Segmentation/train.txt": "0", "ImageSets/Segmentation/val.txt": "1\n2"}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    assert (read(tmp_path, 21) == TRUTH[1:]).all()
    assert opened(tmp_path, 21).classes.names[15] == "person"
    assert open_source(tmp_path).label_kind == "boxes"


@pytest.mark.parametrize(
    ("ending", "values"),
    [("labelIds", (7, 8, 11, 4)), ("labelTrainIds", (0, 1, 2, 255)), ("labelIds", (0, 1, 2, 255))],
)
def test_cityscapes_gives_train_ids(tmp_path, ending, values):
    image = "leftimg8bit/SPLIT/ulm/ulm_{}_leftImg8bit.png"
    mask = f"gtFine/SPLIT/ulm/ulm_{{}}_gtFine_{ending}.png"
    for split, masks in (("test", 0 * TRUTH[:1]), ("val", np.uint8(values)[TRUTH.clip(0, 3)])):
        write(tmp_path, masks, image.replace("SPLIT", split), mask.replace("SPLIT", split))
    save(tmp_path / "gtFine/val/ulm/ulm_0_gtFine_color.png", COLOURS[TRUTH[0]])
    assert (read(tmp_path, 19) == TRUTH).all()
    assert (read(tmp_path, 34) == np.uint8([7, 8, 11, 255])[TRUTH.clip(0, 3)]).all()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_turns_with_its_picture_or_is_refused(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(tmp_path / "images/0.png", TRUTH[1], exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "images/0.png")))
    save(tmp_path / "masks/0.png", TRUTH[1], exif=exif)
    assert (read(tmp_path) == upright).all()
    for untagged in (TRUTH[1], upright):
        save(tmp_path / "masks/0.png", untagged)
        if orientation < 5:
            with pytest.raises(InputError, match="EXIF"):
                read(tmp_path)
        else:
            assert (read(tmp_path) == upright).all()


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
def test_a_mask_is_fitted_as_its_image_is(tmp_path, fit):
    save(tmp_path / "images/0.png", 50 * TRUTH[1])
    save(tmp_path / "masks/0.png", TRUTH[1])
    fitting = Preprocessing(1, (48, 48), interpolation="nearest").fitted_by(fit)
    images = opened(tmp_path, fitting=fitting)
    batch = images.batch([0])
    levels = (255 * batch.x[:, 0]).round().long()
    assert batch.y.equal((levels // 50).masked_fill(levels == 114, 255))
    back = images.mask_as_stored(batch.y[0].byte().numpy(), 0)
    assert (back[back != 255] == TRUTH[1][back != 255]).all()
    assert (back == 255).mean() == (0.25 if fit == "crop" else 0)
