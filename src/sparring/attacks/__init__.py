"""Attacks that can be used alone: `PGD(eps=8 / 255)(model, x, y)`.

They take tensors or NumPy arrays, and give the same kind back. `steps` counts gradients in each run
(for `Square`, queries), `restarts` counts runs, and `batch_size` is the most images through the
model at once. `stop_early` returns an image's first success, and not its highest `loss`, which is
`"ce"`, `"dlr"` or `"margin"`. Those that take no `eps` look for the smallest change.
"""

from sparring.attacks.apgd import APGD
from sparring.attacks.minimal import DDN, FMN, CarliniWagner
from sparring.attacks.pgd import FGSM, PGD
from sparring.attacks.pipeline import Pipeline
from sparring.attacks.square import Square

__all__ = ["APGD", "DDN", "FGSM", "FMN", "PGD", "CarliniWagner", "Pipeline", "Square"]
