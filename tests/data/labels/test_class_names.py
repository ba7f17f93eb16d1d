import pytest

from sparring.core.errors import InputError
from sparring.data import read_class_names


@pytest.fixture
def read(tmp_path):
    def read(text, suffix="txt"):
        (tmp_path / f"classes.{suffix}").write_bytes(text.encode("cp1252"))
        return read_class_names(tmp_path / f"classes.{suffix}")

    return read


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("txt", "cat\r\n sea\xa0lion \r\n\r\némeu\r\n\r\n"),
        ("txt", "cat, sea lion, émeu"),
        ("txt", "0 cat\n1 sea lion\n2 émeu"),
        ("txt", "2: émeu\n0: cat\n1: sea lion"),
        ("txt", "cat\t0\nsea lion\t1\némeu\t2"),
        ("txt", "{0: 'cat',\n 1: 'sea lion',\n 2: 'émeu'}"),
        ("csv", 'Animals\n\nIndex;Name\n1;"sea lion"\n0;cat\n2;émeu\n;\n'),
        ("csv", "0.0,cat\n1.0,sea lion\n2E+00,émeu"),
        ("csv", "name,code\némeu,2\ncat,0\nsea lion,1"),
        ("csv", "name,value\ncat,5\nsea lion,20\némeu,10"),
        ("txt", "cat 1 2 3\nsea lion 0 0 255\némeu #ff0000"),
        ("csv", ",label\n0,cat\n1,sea lion\n2,émeu"),
        ("csv", "Exported: today\nClass name\ncat\nsea lion\némeu"),
        ("json", '["cat", "sea lion", "émeu"]'),
        ("json", '{"id2label": {"2": "émeu", "0": "cat", "1": "sea lion"}, "width": 3}'),
        ("json", '{"sea lion": 1, "cat": 0, "émeu": 2}'),
        ("json", '[{"id":1,"name":"sea lion"}, {"id":0,"name":"cat"}, {"id":2,"name":"émeu"}]'),
    ],
)
def test_every_form_gives_the_same_classes(read, suffix, text):
    assert read(text, suffix).names == ("cat", "sea lion", "émeu")


@pytest.mark.parametrize(
    "text",
    [
        "n01440764 tench, Tinca tinca\nn01443537 goldfish",
        '{"0": ["n01440764", "tench", "Tinca tinca"], "1": ["n01443537", "goldfish"]}',
    ],
)
def test_wordnet_ids_and_synonyms_become_aliases(read, text):
    classes = read(text)
    assert classes.names == ("tench", "goldfish")
    assert classes.aliases == (("n01440764", "Tinca tinca"), ("n01443537",))


@pytest.mark.parametrize(
    "names",
    [
        ("<script>", "=1+1"),
        ("30 km/h", "50 km/h"),
        ("label", "bottle"),
        ("shirt, red", "shirt, blue"),
        ("[background]", "crane", "crane"),
        ("1", "2", "3"),
    ],
)
def test_odd_names_stay_as_they_are(read, names):
    assert read("\n".join(names)).names == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "two or more"),
        ("1,cat\n2,dog", "none with the index 0"),
        ("0,cat\n0,dog", "none with the index 1"),
        ("0,cat\n1,dog\n?,eel\n3,hen", "'[?],eel' .* no whole number"),
        ('["cat", ', "not valid JSON"),
        ('{"width": 3.5}', "holds no class names"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_first_class_called_label_is_no_header(read):
    assert read("0,label\n1,bottle", "csv").names == ("label", "bottle")
