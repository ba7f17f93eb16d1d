"""What a training says of itself, the images that it is judged on, and comparing two of them."""

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring import InputError

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


def images(count, seed):
    """Dark and light ones, which are 0.15 or more from the boundary."""
    y = torch.arange(count) % 2
    grain = torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
    return (0.25 + 0.4 * y.view(-1, 1, 1, 1) + 0.1 * grain).numpy(), y.numpy()


@pytest.fixture
def splits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for seed, (name, count) in enumerate({"train": 40, "val": 14, "test": 12}.items()):
        x, y = images(count, seed)
        np.savez(f"data/{name}.npz", x=x, y=y)
    return tmp_path / "data"


def train(data, eps=0.02, model="cnn-small", **changes):
    return sparring.train(model, data, eps, **{"steps": 12, "batch_size": 40} | changes)


def test_the_datas_own_validation_split_is_used_unless_it_is_the_test_data(splits):
    def sizes(report):
        return report.training_samples, report.validation_samples, report.audit.samples

    assert sizes(train(splits, steps=1)) == (40, 14, 12)
    assert sizes(train(splits, steps=1, val_data=images(6, 9))) == (40, 6, 12)
    (splits / "test.npz").unlink()
    assert sizes(train(splits, steps=1)) == (36, 4, 14)
    with pytest.raises(InputError, match="--val-data is the training or the test data"):
        train(splits, val_data=splits / "val.npz")


def test_clean_accuracy_is_taken_on_the_whole_test_set(splits):
    report = train(splits, test_data=images(1100, 5), recipe="natural", eps=0)
    assert (report.audit.samples, report.whole_test.samples) == (1000, 1100)
    again = sparring.audit(report.trained_model, images(1100, 5), 0)
    assert report.whole_test.clean == again.clean
    assert "of 1,100 test images right" in report.headline()


def test_a_hardening_that_did_not_work_says_so_first(splits):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    network[1].weight.data = torch.tensor([[-1.0], [1.0]]).repeat(1, 64)
    network[1].bias.data = torch.tensor([32.0, -32.0])
    still = {"model": network, "learning_rate": 1e-9, "steps": 2}
    failed = train(splits, 0.3, **still)
    assert (failed.audit.clean, failed.audit.results[0].robust) == (12, 0)
    assert failed.headline().startswith("Hardening did not work: 2 steps of training are probably")
    assert "Try --steps 1000." in failed.headline()
    assert train(splits, 0.1, **still).headline().startswith("After training")
    assert train(splits, 0.3, recipe="natural", **still).headline().startswith("After training")


def test_before_and_after_are_compared_with_whatever_audit_they_lack(splits, command):
    train(splits, 0, recipe="natural", out="plain")
    hard = train(splits, 0.1, model="plain", out="hard")
    train(splits, 0, recipe="natural", seed=1, out="other")
    moved = splits.rename("elsewhere")  # the second run has the audit that the first lacks
    assert command("compare", "plain", "hard", "--out", "pair").status == 0
    pair = sparring.load_report("pair")
    assert pair.eps == [0.1]
    expected = [[each.results[0].robust] for each in (hard.before, hard.audit)]
    assert [run.robust for run in pair.runs] == expected

    assert "Name it with --data" in command("compare", "other", "hard").err
    with pytest.raises(InputError, match="no longer has the runs' images"):
        sparring.compare(["other", "hard"], data=moved / "val.npz")
    moved.rename(splits)
    both = sparring.compare(["other", "hard"], eps=[0.1, 0.17])
    for run in both.runs:
        alone = sparring.audit(run.name, splits, [0.1, 0.17])
        assert run.robust == [each.robust for each in alone.results]


def test_a_trained_network_is_hardened_under_the_statistics_that_it_is_attacked_with(splits):
    layers = nn.Conv2d(1, 2, 8, bias=False), nn.BatchNorm2d(2), nn.Flatten()
    layers[0].weight.data = torch.tensor([-0.5, 0.5]).view(2, 1, 1, 1).repeat(1, 1, 8, 8)
    layers[1].running_mean.copy_(torch.tensor([-16, 16]))
    layers[1].running_var.fill_(4)

    def trained(**changes):
        report = train(splits, model=nn.Sequential(*layers), steps=2, batch_size=None, **changes)
        return report.settings, report.trained_model.network[1]

    settings, norm = trained()
    assert (settings.batch_size, settings.learning_rate) == (32, 0.003)  # 0.6% of a weight
    assert norm.running_var.tolist() == [4, 4]
    assert (norm.weight != 1).all()
    for changes in ({"bn_statistics": "update"}, {"recipe": "natural"}):
        assert (trained(**changes)[1].running_var != 4).all()


def test_a_transformer_of_timm_is_built_for_the_size_that_is_asked(tmp_path):
    import timm
    from safetensors.torch import save_file

    network = timm.create_model("test_vit", num_classes=2, img_size=32).eval()
    save_file(network.state_dict(), file := tmp_path / "weights.safetensors")
    model = sparring.load_model("timm:test_vit", weights=file, size=32, mean=0, std=1)
    x = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(model(x), network(x))
