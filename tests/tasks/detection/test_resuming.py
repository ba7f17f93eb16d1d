import pytest

import sparring

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


@pytest.mark.parametrize("is_old", [False, True])
def test_another_detector_with_the_same_weights_is_refused(is_old, tiles, tmp_path, as_at_82bcc34):
    def audit(model):
        data = tiles.scenes([0.9, 0.8, 0.1])
        return sparring.audit(model, data, 0.01, effort="quick", out=tmp_path, resume=True)

    first = audit(tiles())
    if is_old:
        as_at_82bcc34(tmp_path)
    assert audit(tiles()).created == first.created
    with pytest.raises(sparring.InputError, match="changed: model"):
        audit(tiles(lambda x: x / 2))
