import pytest

import sparring


@pytest.fixture(scope="session")
def clear_cases(_hardened, clothes):
    """16 images, and the hardened network's verdicts at 0.1, which no rounding would change."""
    report = sparring.audit(_hardened.network, clothes, [0.09, 0.11], effort="quick")
    verdicts = [
        (a.status, b.status) for a, b in zip(report.rows[::2], report.rows[1::2], strict=True)
    ]
    first, second = _hardened.network(clothes[0]).topk(2).values.unbind(1)
    clear = (first - second > 0.1).nonzero()[:, 0].tolist()
    broken, robust = (
        [n for n in clear if verdicts[n] == (each, each)][:8] for each in ("broken", "robust")
    )
    return tuple(each[broken + robust] for each in clothes), ["broken"] * 8 + ["robust"] * 8
