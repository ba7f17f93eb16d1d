import pytest

import sparring
from sparring.report.names import OUTPUTS, WRITTEN

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


@pytest.mark.parametrize("removed", [(), (OUTPUTS, WRITTEN)])
def test_another_detector_with_the_same_weights_is_refused(removed, tiles, tmp_path):
    def audit(model):
        data = tiles.scenes([0.9, 0.8, 0.1])
        return sparring.audit(model, data, 0.01, effort="quick", out=tmp_path, resume=True)

    first = audit(tiles())
    for name in removed:
        (tmp_path / name).unlink()
    assert audit(tiles()).created == first.created
    with pytest.raises(sparring.InputError, match="changed: model"):
        audit(tiles(lambda x: x / 2))
