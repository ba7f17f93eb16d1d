"""transformers' encoders, and a CLIP-like one with class names as a zero-shot classifier."""

import copy
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.borrowing import borrowed
from sparring.core.errors import InputError
from sparring.core.model import device_of, dtype_of
from sparring.core.outputs import find_tensor

PROMPT = "This is a photo of {}."  # as in transformers' own pipeline
_OF_TEXT = ("text", "logit")  # the starts of the names of what only text needs
_TEXTS_AT_ONCE = 64


def is_encoder(architectures: Sequence[str]) -> bool:
    return any(name.endswith(("Model", "ModelWithProjection")) for name in architectures)


def reads_text(network: object) -> bool:
    return all(hasattr(network, name) for name in ("get_image_features", "get_text_features"))


class ImageTower(nn.Module):
    """The embedding of a CLIP-like model; or, once it has `classes`, its logits for them."""

    classes: Tensor | None  # classes x width: the texts' embeddings, times the model's scale
    bias: Tensor

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = copy.copy(network)  # which shares the weights
        for kind in ("_modules", "_parameters"):
            held = vars(network)[kind].items()
            vars(self.network)[kind] = {k: v for k, v in held if not k.startswith(_OF_TEXT)}
        self.register_buffer("classes", None, persistent=False)
        self.register_buffer("bias", torch.zeros((), device=device_of(network)), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        embedding = find_tensor(self.network.get_image_features(pixel_values=x))
        if self.classes is None:
            return embedding
        return F.normalize(embedding.float()) @ self.classes.float().T + self.bias


def zero_shot(
    transformers: ModuleType, network: Any, texts: Sequence[str], source: str, **where: object
) -> ImageTower:
    """Checked against the model's own logits."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False, **where)
    # SigLIP reads its last place, so it must be padded as in its training.
    fixed = (
        {"padding": "max_length", "max_length": 64} if "siglip" in network.config.model_type else {}
    )
    tokens = tokenizer(
        list(texts), return_tensors="pt", truncation=True, **{"padding": True} | fixed
    )
    tower, vision, device = ImageTower(network), network.config.vision_config, device_of(network)
    side = getattr(vision, "image_size", 224)
    x = torch.linspace(-1, 1, side).expand(1, 3, side, side).to(device, dtype_of(network))
    with borrowed(network), torch.no_grad():
        parts = (
            {name: each[start : start + _TEXTS_AT_ONCE].to(device) for name, each in tokens.items()}
            for start in range(0, len(texts), _TEXTS_AT_ONCE)
        )
        answers = [network(**part, pixel_values=x) for part in parts]
        scale = getattr(network, "logit_scale", tower.bias).exp()
        tower.classes = scale * F.normalize(torch.cat([each.text_embeds for each in answers]))
        tower.bias += getattr(network, "logit_bias", tower.bias).sum()
        own = torch.cat([each.logits_per_image for each in answers], 1).float()
        if not torch.allclose(tower(x), own, rtol=0, atol=0.02 * float(scale)):
            raise InputError(
                f"The logits of {type(network).__name__} are not scaled cosines, as CLIP's are. "
                "Wrap it in a module that returns them, and name that: FILE.py:factory."
            )
    return tower
