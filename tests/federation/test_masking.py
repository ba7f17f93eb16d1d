"""Secure aggregation, with Flower's own workflow and mod on both ends of the wire."""

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

import sparring
from sparring import InputError
from sparring.core.errors import RunError, SiteError
from sparring.core.payloads import Payload
from sparring.federation.flower.masking import in_units

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


@pytest.fixture
def over(sites, tiny_model, wire):
    def run(names, down="", stage=None, **options):
        """The sites in `down` cannot be reached at that stage."""
        wire.is_down = lambda name, message: name in down and stage_in(message.content) == stage
        usual = {"recipe": "natural", "rounds": 1, "test_share": 0.5, "batch_size": 4}
        sizes = {name: 20 if name in names else 1 for name in "abcd"}  # 1 is under the floor
        return sparring.federate_train(tiny_model, sites(**sizes), **usual | options)

    return run


def stage_in(content):
    return content.get("secaggplus_configs", {}).get("stage")


def weights(report):
    return parameters_to_vector(report.trained_model.parameters()).detach()


def test_the_server_gets_the_mean_and_no_sites_change_or_loss(over, wire):
    report = over("abc", secure_aggregation=True)
    for name in "abc":
        _, *stages, _ = wire.records[name]
        arrays = [record for each in stages for record in each.array_records.values()]
        assert (len(stages), any(arrays)) == (4, False)
        assert not any(each.tensors or b"loss" in each.to_bytes() for each in wire.heard[name])
        assert set(stages[2].metric_records["fitres.num_examples"].values()) == {1}
        assert not stages[2]["fitres.metrics"]
        masked = stages[2]["secaggplus_configs"]["masked_params"][1]
        # A change alone would lie close to the middle of a quarter of the range.
        assert np.frombuffer(masked[128:], np.int64).std() > 2**32 / 4
    assert [(r.clients, r.loss) for r in report.rounds] == [(3, None)]
    assert "only each round's sum" in report.to_html()
    assert_close(weights(report), weights(over("abc")), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("stage", "summed"),
    [("share_keys", "abc"), ("collect_masked_vectors", "abc"), ("unmask", "abcd")],
)
def test_a_site_may_drop_out_at_any_stage(stage, summed, over):
    report = over("abcd", "d", stage, secure_aggregation=True)
    assert [each.id for each in report.failed] == [name for name in "abcd" if name not in summed]
    assert_close(weights(report), weights(over(summed)), rtol=0, atol=1e-6)


def test_a_sum_of_two_is_never_unmasked(over, wire):
    with pytest.raises(RunError, match="2 of 3 clients answered in round 1, and the quorum is 3"):
        over("abc", "c", "collect_masked_vectors", secure_aggregation=True)
    assert "masked_params" in wire.records["a"][-1]["secaggplus_configs"]  # and no shares after it
    with pytest.raises(RunError, match="2 of 4 clients answered, and the quorum is 3"):
        over("ab", secure_aggregation=True)


def test_with_a_budget_each_site_clips_its_own_change(over, monkeypatch, tiny_model):
    monkeypatch.setattr("sparring.federation.server.privacy.calibrated", lambda *_: (0, 1))
    options = {"dp_epsilon": 1, "dp_clip": 0.01}
    masked = weights(over("abc", secure_aggregation=True, **options))
    assert_close(masked, weights(over("abc", **options)), rtol=0, atol=1e-7)
    moved = (masked - parameters_to_vector(sparring.load_model(tiny_model).parameters())).norm()
    assert 0.002 < moved <= 0.01 * 3 / 4


def test_rounding_cannot_pass_the_clip_and_nothing_is_cut_in_silence():
    def sent(value, clip):
        facts = {"masked": {"names": ["w"], "clip": clip, "levels": 2**10}}
        return in_units(Payload(facts, {"w": torch.zeros(400)}), {"w": torch.full((400,), value)})

    assert (sent(9.0, 0.5) + 2 / 2**10).norm() == pytest.approx(1)
    for value, clip, reason in ((257.0, None, "more than a masked sum"), (torch.inf, 1, "finite")):
        with pytest.raises(SiteError, match=reason):
            sent(value, clip)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("sites:2", {}, "3 or more real sites"),
        ("sites:9", {"cohort": 2}, "3 or more real sites"),
        ("sites:9", {"cohort": 5, "dp_epsilon": 8}, "Drop --cohort"),
        ("sites:9", {"aggregate": "trimmed"}, "work on a sum"),
    ],
)
def test_what_it_cannot_protect_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        sparring.federate_train("cnn-small", data, secure_aggregation=True, **options)
