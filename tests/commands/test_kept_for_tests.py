"""`--test-part-of`."""

import numpy as np
import pytest
from PIL import Image

import sparring
from sparring import InputError

pytestmark = [pytest.mark.blank_charts, pytest.mark.few_queries]

SHORT = {"recipe": "natural", "steps": 1, "size": 8, "no_images": True}


def photographs(folder, seed=0, count=100):
    noise = np.random.default_rng(seed).integers(256, size=(count, 8, 8), dtype=np.uint8)
    for n, pixels in enumerate(noise):
        (own := folder / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(own / f"{n}.png")
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("kept")
    data, run = photographs(home / "photos"), home / "run"
    return data, run, sparring.train("cnn-small", data, seed=3, test_limit=4, out=run, **SHORT)


def test_it_takes_the_whole_test_part_and_nothing_that_was_trained_on(trained):
    data, run, training = trained
    report = sparring.audit(run, data, 0, test_part_of=run)
    assert (report.samples, report.data.trained_on) == (10, 0)
    assert {row.index for row in training.rows} < {row.index for row in report.rows}
    assert sparring.audit(run, data, 0).data.trained_on == 80


@pytest.mark.slow
def test_an_exported_file_is_signed_off_and_verified_on_it(trained, tmp_path):
    (data, run, _), file, out = trained, tmp_path / "model.onnx", tmp_path / "release"
    sparring.export(run, file)
    (policy := tmp_path / "policy.toml").write_text('[[rule]]\nmetric = "clean"\nmin = 0.05\n')
    assert not sparring.audit(file, data, 0, policy=policy).policy.passed
    assert sparring.audit(file, data, 0, policy=policy, test_part_of=run, out=out).policy.passed
    assert sparring.verify(out, file, data, test_part_of=run).passed
    assert "Give its --test-part-of" in str(sparring.verify(out, file, data).mismatches)


@pytest.mark.parametrize("other", [{"seed": 1}, {"count": 20}, {"count": 110}])
def test_other_data_is_refused(trained, tmp_path, other):
    with pytest.raises(InputError, match="is not the data that"):
        sparring.audit(trained[1], photographs(tmp_path, **other), 0, test_part_of=trained[1])


def test_a_folder_with_no_such_part_is_refused(trained, tmp_path):
    (data, run, _), out = trained, tmp_path / "run"
    with pytest.raises(InputError, match="needs the folder of a `sparring train`"):
        sparring.audit(run, data, 0, test_part_of=data)
    sparring.train("cnn-small", data, test_data=photographs(tmp_path / "b", 1, 4), out=out, **SHORT)
    with pytest.raises(InputError, match="no test part of its own"):
        sparring.audit(out, data, 0, test_part_of=out)


@pytest.mark.slow
def test_a_file_from_another_division_is_refused(trained, tmp_path):
    (data, run, _), file = trained, tmp_path / "model.onnx"
    sparring.export(run, file)
    sparring.train("cnn-small", data, seed=4, out=tmp_path / "other", **SHORT)
    with pytest.raises(InputError, match="did not keep these images aside"):
        sparring.audit(file, data, 0, test_part_of=tmp_path / "other")
    assert sparring.audit(run, data, 0, test_part_of=tmp_path / "other").data.trained_on


def test_a_part_that_an_earlier_training_saw_is_refused(trained, tmp_path):
    data, first, second = trained[0], tmp_path / "first", tmp_path / "second"
    own = {"val_data": photographs(tmp_path / "a", 1, 4), "out": first}
    sparring.train("cnn-small", data, test_data=photographs(tmp_path / "b", 2, 4), **own, **SHORT)
    sparring.train(first, data, out=second, **SHORT)
    with pytest.raises(InputError, match="holds images that were trained on"):
        sparring.audit(second, data, 0, test_part_of=second)


def test_to_verify_a_mistyped_folder_is_bad_input(trained):
    data, run, _ = trained
    with pytest.raises(InputError, match="needs the folder"):
        sparring.verify(run, run, data, test_part_of="nowhere")


@pytest.mark.slow
def test_a_federated_models_export_knows_its_data_too(trained, tmp_path):
    data, run, file = trained[0], tmp_path / "run", tmp_path / "model.onnx"
    short = {"recipe": "natural", "rounds": 1, "clients": "iid:2", "size": 8}
    sparring.federate_train("cnn-small", data, out=run, **short)
    sparring.export(run, file)
    for images, is_leak in ((data, True), (photographs(tmp_path / "other", 1), False)):
        codes = [each.code for each in sparring.audit(file, images, 0).warnings]
        assert ("tested-on-training-data" in codes) == is_leak
