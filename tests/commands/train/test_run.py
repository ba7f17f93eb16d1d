import copy
import math

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import sparring
from sparring import InputError
from sparring.training import Recipe

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

BRIEF = {"eps": 0.1, "limit": 400, "test_limit": 20, "batch_size": 60}


def train(model="cnn-small", data="fashion-mnist", **changes):
    return sparring.train(model, data, **BRIEF | changes)


def custom(loss):
    def recipe(model):
        def phase(step):
            return {"model": loss(F.cross_entropy(model(step.x), step.y), step.done)}

        optimiser = torch.optim.Adam(model.parameters(), 3e-3)
        return Recipe(networks={"model": model}, optimisers=optimiser, phases=[phase])

    return recipe


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("run"), []
    report = train(epochs=8, test_limit=60, out=folder, tensorboard=True, log=lines.append)
    return report, folder, lines


def test_the_report_shows_the_gain_and_opens_again(run):
    report, folder, lines = run
    assert (report.training_samples, report.validation_samples, report.steps) == (360, 40, 48)
    assert [check.step for check in report.checks] == list(range(0, 49, 6))
    assert len(lines) == 8
    assert report.before.results[0].robust < 10 < 20 < report.audit.results[0].robust
    assert sparring.load_report(folder).model_dump() == report.model_dump()
    assert not (folder / "progress").exists()


def test_the_folder_is_a_model_that_audits_the_same(run):
    report, folder, _ = run
    again = sparring.audit(folder, "fashion-mnist", 0.1, limit=60)
    assert again.model.sha256 == report.audit.model.sha256
    assert [row.status for row in again.rows] == [row.status for row in report.rows]


def test_tensorboard_holds_the_curves(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    report, folder, _ = run
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    logged = {each.step: 40 * each.value for each in events.Scalars("held-out accuracy/under PGD")}
    assert logged == pytest.approx({check.step: check.robust for check in report.checks})


def test_the_users_module_is_untouched_and_takes_the_weights(clothes, tmp_path):
    own = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    before = copy.deepcopy(own.state_dict())
    report = train(own, clothes, recipe="fast", steps=5)
    assert "test-data-held-out" in {warning.code for warning in report.warnings}
    assert report.training_samples + report.validation_samples + report.audit.samples == 100
    assert_close(own.state_dict(), before, rtol=0, atol=0)
    folder = report.save(tmp_path / "run")
    own.load_state_dict(load_file(folder / "model.safetensors"))
    assert_close(sparring.load_model(folder)(clothes[0]), own(clothes[0]))
    assert_close(report.trained_model.network(clothes[0]), own(clothes[0]))


def test_fine_tuning_to_other_classes_moves_only_what_is_not_frozen(saved_model, clothes):
    x, y = clothes
    shoes = x, torch.isin(y, torch.tensor([5, 7, 9])).long()
    start = load_file(saved_model / "model.safetensors")
    *body, head = dict.fromkeys(sorted(name.split(".")[0] for name in start))
    report = train(saved_model, shoes, test_data=shoes, steps=30, freeze=body)
    assert {"new-head", "tested-on-training-data"} <= {each.code for each in report.warnings}
    assert report.audit.clean >= 19
    for name, weight in report.trained_model.network.state_dict().items():
        assert len(weight) == 2 if name.startswith(head) else torch.equal(weight, start[name])


def test_a_collapse_is_announced_and_the_best_weights_are_kept(saved_model):
    sabotage, lines = custom(lambda loss, done: loss if done < 0.3 else -loss), []
    report = train(saved_model, recipe=sabotage, epochs=10, patience=5, log=lines.append)
    assert {"collapse", "stopped-early"} <= {warning.code for warning in report.warnings}
    assert sum("collapsed" in line for line in lines) == 1
    assert report.kept_step <= 24 < report.steps < 60
    # Not 0: a ruined model still holds on the class that it gives to everything.
    kept = next(check for check in report.checks if check.step == report.kept_step)
    assert report.checks[-1].robust < kept.robust / 2
    assert report.audit.results[0].robust >= 8


def test_skipped_steps_are_counted():
    spoilt = custom(lambda loss, done: loss * (math.nan if done > 0.7 else 1))
    report = train(recipe=spoilt, steps=10)
    assert report.skipped_steps == 3
    assert "skipped-steps" in {warning.code for warning in report.warnings}


def test_overwriting_waits_for_a_sound_recipe_and_leaves_nothing_stale(tmp_path):
    train(steps=1, out=tmp_path, tensorboard=True)
    with pytest.raises(InputError, match="not empty"):
        train(steps=1, out=tmp_path)
    with pytest.raises(InputError, match="with a gradient"):
        train(recipe=custom(lambda loss, done: loss.detach()), out=tmp_path, overwrite=True)
    assert train(steps=1, out=tmp_path, resume=True).steps == 1
    assert train(steps=2, out=tmp_path, overwrite=True).steps == 2
    assert not (tmp_path / "tensorboard").exists()
    with pytest.raises(InputError, match="would replace the training"):
        train(tmp_path, out=tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eps": None}, "needs the size of the attack"),
        ({"eps": 8}, "8/255"),
        ({"eps": [0.1, 0.2]}, "one number"),
        ({"norm": "l1"}, "linf or l2"),
        ({"recipe": "madry"}, "natural, pgd"),
        ({"recipe": lambda model: None}, "Return a Recipe"),
        ({"epochs": 1, "steps": 1}, "not both"),
        ({"epochs": 0}, "--epochs"),
        ({"recipe": "fast", "attack_steps": 3}, "pgd, trades, patch, fare only"),
        ({"recipe": "patch"}, "--area 0.1"),
        ({"recipe": "patch", "area": 10}, "a share of the image"),
        ({"recipe": "patch", "area": 0.95}, "does not fit"),
        ({"area": 0.1}, "patch, locator only"),
        ({"clean_share": 1}, "below 1"),
        ({"learning_rate": 0}, "above 0"),
        ({"augment": "spin"}, "flip, shift"),
        ({"precision": "int8"}, "bf16"),
        ({"freeze": "backbone"}, "freeze nothing"),
        ({"test_data": "missing"}, "missing"),
        ({"data": torch.rand(20, 1, 8, 8), "classes": ["a", "b"]}, "no labels"),
    ],
)
def test_bad_input_is_refused_before_any_work(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(**changes, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_compiling_changes_the_weights_only_by_rounding():
    plain, compiled = (train(steps=4, compile=each).checks[-1] for each in (False, True))
    assert compiled.losses == pytest.approx(plain.losses, rel=1e-2)
