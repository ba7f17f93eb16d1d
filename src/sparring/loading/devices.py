"""Where a model runs."""

import os

import torch

from sparring.core.errors import InputError, first_line


def choose_device(name: str | None) -> torch.device:
    """The named device, checked. By default this rank's GPU if there is one, or else the CPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"'{name}' is not a device. Use --device cpu, cuda or cuda:N.") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type == "cuda":
        return _gpu(device.index)
    try:
        one = torch.ones(1, device=device)
        one.item()
    except Exception as error:
        raise InputError(
            f"The device '{name}' is not available ({first_line(error, 80)}). Use --device cpu."
        ) from error
    return one.device


def _gpu(index: int | None) -> torch.device:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0:
        raise InputError("The device 'cuda' is not available: torch sees no GPU. Use --device cpu.")
    if index is None:
        rank = os.environ.get("LOCAL_RANK", "")
        index = int(rank) % count if rank.isdecimal() else 0
    if index >= count:
        raise InputError(
            f"The device 'cuda:{index}' is not available: the last GPU is cuda:{count - 1}."
        )
    return torch.device("cuda", index)
