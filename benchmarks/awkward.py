"""One hardened network in awkward forms: what each tool says is robust."""

import copy
import warnings

import sparring
from benchmarks import peers
from benchmarks.forms import ALTERED, FAITHFUL, Wrapped
from benchmarks.subjects import opened

FORMS = {"plain": Wrapped} | FAITHFUL | ALTERED
# The tests audit every form. These are one of each kind that misleads other tools.
SHOWN = (
    *("plain", "logits x 1000", "saturated probabilities", "rounding to 8 bits", "through NumPy"),
    *("NaN in some gradients", "left in train mode", "random noise"),
)
MODEL, IMAGES, EPS = "cifar_cnn_a_adv", 100, 8 / 255


def row(form):
    model, x, y = opened(MODEL, IMAGES)

    def wrapped():
        return FORMS[form](copy.deepcopy(model.network).eval()).train(form == "left in train mode")

    report = sparring.audit(wrapped(), (x, y), EPS)
    result = report.results[0]
    cells = {"Form": form, "Sparring": result.robust}
    if result.inconclusive:
        cells["Sparring"] = f"{result.robust} (+{result.inconclusive} inconclusive)"
    for name, attack in (peers.PGDS | {"AutoAttack": peers.autoattack}).items():
        try:
            with warnings.catch_warnings(action="ignore"):
                outcome = peers.measure(attack, wrapped(), x, y, "linf", EPS)
            cells[name] = int(outcome.standing.sum())
        except Exception:
            cells[name] = "error"
    return cells
