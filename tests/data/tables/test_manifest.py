import pytest

from sparring.core.errors import InputError
from sparring.data import open_source

CLASSES = ["cat", "émeu"]
CLEAN = "image,label\nimg/a.png,émeu\nimg/café b.png,cat\n"


@pytest.fixture
def manifest(pictures):
    def write(text, encoding="utf-8"):
        path = pictures("img/a.png", "img/café b.png") / "list.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("\n", ",,\n\n,,\n"), "utf-8"),
        (CLEAN.replace("/", "\\"), "utf-8"),
        (CLEAN.upper(), "utf-8"),
        ("Image\nExported; today, by me\n\n" + CLEAN, "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", " ; "), "utf-8"),
        (',Class,client,File Name\n0,émeu,7,img/a.png\n1,"cat",7,"img/café b.png"', "utf-8"),
        ("img/a.png,1.0\nimg/café b.png,0.0\n", "utf-8"),
    ],
)
def test_a_manifest_as_spreadsheets_save_it(load, manifest, text, encoding):
    batch = load(manifest(text, encoding), CLASSES)
    assert batch.y.tolist() == [1, 0]
    assert (batch.x[:, 0, 0, 0] * 255).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named 'image'"),
        ("photo,client\nnobody,1\n", "no column named 'image'.* 'photo', 'client'"),
        (CLEAN + "img/a.png,cat\n", "Line 4 .* another class than line 2"),
        ("image,label\n", "holds no images"),
        (CLEAN + "img/a.png,\n", "Line 4 .* has no label"),
        (CLEAN + ",cat\n", "Line 4 .* names no image"),
        (CLEAN + "Total,2\n", "Line 4 .* names no image"),
        (CLEAN + "img/a.png,cat, tabby\n", "Line 4 .* has 3 cells"),
        (CLEAN + "img/z.png,cat\n", r"'img/z\.png'.*does not exist"),
        (CLEAN + "img/\x01" + "z" * 300 + ".png,cat\n", "cannot be read"),
    ],
)
def test_faults_are_named(prepare, manifest, text, message):
    with pytest.raises(InputError, match=message):
        prepare(manifest(text), CLASSES)


@pytest.mark.parametrize(
    ("text", "labelled", "notes"),
    [
        ("image\nimg/a.png\n", False, []),
        ("image,label\nimg/a.png,\n", False, ["labels-not-used"]),
        (CLEAN + CLEAN, True, ["repeated-images"]),
    ],
)
def test_what_may_surprise_is_noted(manifest, text, labelled, notes):
    source = open_source(manifest(text))
    assert (source.labelled, [code for code, _ in source.notes]) == (labelled, notes)


def test_the_public_photos(load, public_data):
    source = open_source(public_data / "photos" / "test.csv")
    assert (len(source), source.shape) == (100, (3, 299, 299))
    assert load(public_data / "photos", 1000).y[:2].tolist() == [685, 705]


def test_clients_read_as_they_were_meant(pictures):
    typed = ["17.0", "1.7E+01", "007", "2.000", "Zu\u0308rich\xa0West", "NA", "NaN", "#DIV/0!"]
    manifest = pictures("a.png") / "list.csv"
    manifest.write_text("image,client\n" + "".join(f"a.png,{cell}\n" for cell in typed), "utf-8")
    clients = open_source(manifest).read_clients()
    assert clients == ["17", "17", "007", "2.000", "Z\xfcrich West", "NA", "", ""]
