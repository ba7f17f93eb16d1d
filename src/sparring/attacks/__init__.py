"""Attacks that can be used alone: `PGD(eps=8 / 255)(model, x, y)`.

They take tensors or NumPy arrays, and give the same kind back.
"""

from sparring.attacks.apgd import APGD
from sparring.attacks.minimal import DDN, FMN, CarliniWagner
from sparring.attacks.pgd import FGSM, PGD
from sparring.attacks.pipeline import Pipeline
from sparring.attacks.square import Square

__all__ = ["APGD", "DDN", "FGSM", "FMN", "PGD", "CarliniWagner", "Pipeline", "Square"]
