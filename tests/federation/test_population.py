import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sparring
from sparring import InputError
from sparring.federation.clients.population import DataNeeds, open_population, sizes_of

X, Y = np.random.default_rng(0).random((600, 1, 4, 4), np.float32), np.arange(600) % 3


def positions(holdings):
    return sorted(int(place) for each in holdings.values() for place in each.positions)


@given(st.integers(1, 40), st.sampled_from(["", ":0.05", ":10"]), st.integers(-5, 5))
def test_each_image_has_one_client_and_one_use(count, alpha, seed):
    rule = f"{'dirichlet' if alpha else 'iid'}:{count}{alpha}"
    found = open_population((X, Y), None, rule, DataNeeds(test_share=0.25, seed=seed))
    assert sorted(positions(found.training) + positions(found.test)) == list(range(600))
    assert set(found.test) <= set(found.training)


def shares(data, rule, **wanted):
    test = open_population(data, None, rule, DataNeeds(**wanted)).test
    return {k: np.bincount(data[1][v.positions], minlength=3) for k, v in test.items()}


def test_alpha_sets_the_skew_and_two_splits_share_it():
    def purity(rule):
        return sum(counts.max() for counts in shares((X, Y), rule).values()) / 600

    assert purity("dirichlet:10:0.05") > 0.6 > 0.45 > purity("dirichlet:10:100")
    whole, half = shares((X, Y), "dirichlet:5:1"), shares((X[:300], Y[:300]), "dirichlet:5:1")
    assert all(np.abs(whole[name] - 2 * half[name]).max() <= 2 for name in whole)


def test_a_limit_samples_all_clients_alike():
    sizes = [counts.sum() for counts in shares((X, Y), "dirichlet:4:1000", limit=200).values()]
    assert sum(sizes) == 200
    assert min(sizes) > 35


@pytest.mark.parametrize("kind", [int, float, str, bytes])
def test_an_npz_names_them_in_any_type(kind, tmp_path):
    np.savez(tmp_path / "a.npz", x=X[:3], y=Y[:3], client=np.array([10, 2, 10]).astype(kind))
    assert sizes_of(open_population(tmp_path / "a.npz", None, None, DataNeeds()).test) == {
        "2": 1,
        "10": 2,
    }


@pytest.fixture
def sites(tmp_path):
    """The second site has no dark images."""
    for name in ("north/dark/1", "north/light/2", "north/light/3", "south/light/1"):
        (path := tmp_path / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 200 if "light" in name else 9).save(path)
    return tmp_path


def test_a_folder_each_shares_one_numbering_of_classes(sites, judge):
    judge[1].weight.data[1] += 1  # always the second class
    for number in (2, 3):
        Image.new("L", (4, 4), 200).save(sites / f"south/light/{number}.png")
    report = sparring.federate_audit(judge, sites, size=4, channels=1)
    assert [(c.id, c.samples, c.clean) for c in report.clients] == [
        ("north", 3, 2),
        ("south", 3, 3),
    ]


def test_a_csv_names_them_as_a_spreadsheet_saves_it(sites):
    lines = ["Client ID;Image;Label", "St Mary ;north/dark/1.png;a", "007;south/light/1.png;b"]
    (sites / "all.csv").write_text("\r\n".join(lines), "utf-8-sig")
    assert list(open_population(sites / "all.csv", None, None, DataNeeds()).test) == [
        "007",
        "St Mary",
    ]
    (sites / "all.csv").write_text("\n".join([*lines, ";north/light/2.png;b"]))
    with pytest.raises(InputError, match=r"No client is named for 'north/light/2\.png'"):
        open_population(sites / "all.csv", None, None, DataNeeds())


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (None, "does not say which client"),
        ("iid:601", "too few"),
        ("dirichlet:5", "dirichlet:N:ALPHA"),
        ("dirichlet:5:nan", "dirichlet:N:ALPHA"),
        ("folders", "needs DATA to be a folder"),
        (["a"], "600 images but 1"),
    ],
)
def test_mistakes_are_refused(rule, message):
    with pytest.raises(InputError, match=message):
        open_population((X, Y), None, rule, DataNeeds())
