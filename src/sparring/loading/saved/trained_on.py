"""`trained_on.safetensors`: a 64-bit digest of each image that a saved model was trained on."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.report.names import TRAINED_ON

_FORMAT = 1


def save_trained_on(digests: frozenset[str], folder: Path) -> None:
    (folder / TRAINED_ON).unlink(missing_ok=True)
    if digests:
        rows = np.frombuffer(bytes.fromhex("".join(sorted(digests))), np.uint8).reshape(-1, 8)
        content = safetensors.numpy.save({"format": np.array([_FORMAT]), "digests": rows})
        write_atomically(folder / TRAINED_ON, content)


def read_trained_on(folder: Path) -> frozenset[str]:
    """None are known where the file was left behind."""
    if not (path := folder / TRAINED_ON).is_file():
        return frozenset()
    try:
        content = safetensors.numpy.load_file(path)
        if content["format"].max() > _FORMAT:
            raise InputError(f"{path} was written by a newer Sparring. Upgrade Sparring.")
        return frozenset(row.tobytes().hex() for row in content["digests"])
    except (SafetensorError, KeyError, OSError) as error:
        raise InputError(f"{path} is damaged. Copy it again, or remove it.") from error
