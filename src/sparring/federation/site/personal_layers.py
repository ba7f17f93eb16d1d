"""A client's personal layers, on its own disk."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import safetensors.torch
from torch import Tensor

from sparring.core.errors import InputError, SiteError
from sparring.core.files import write_atomically


class PersonalLayers:
    """`CLIENT/round-N.safetensors`. The server says which round it last accepted.

    That file stays beside a newer one, whose reply may yet be lost or come too late.
    """

    def __init__(self, folder: Path | None, client: str) -> None:
        if folder is None:
            raise SiteError("Personal layers need a folder. Name it as `keep` in --node-config.")
        name = quote(client, safe=" ", errors="surrogatepass").replace(".", "%2E")
        is_plain = name.islower() or name.isdecimal()  # a disk may ignore case
        if len(name) > 100 or not is_plain:
            name = f"{name[:100]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        self._folder = folder / name

    def read(self, accepted: int | None) -> dict[str, Tensor]:
        """Nothing for a client that has not trained yet. Any other round's file is removed."""
        if accepted is not None and not self._file(accepted).is_file():
            raise InputError(
                f"The personal layers in {self._file(accepted)} are gone. Restore them."
            )
        for path in self._folder.glob("round-*.safetensors"):
            if accepted is not None and path != self._file(accepted):
                with suppress(OSError):
                    path.unlink()
        return {} if accepted is None else safetensors.torch.load(self._file(accepted).read_bytes())

    def write(self, number: int, layers: Mapping[str, Tensor]) -> None:
        dense = {name: each.to("cpu", copy=True).contiguous() for name, each in layers.items()}
        write_atomically(self._file(number), safetensors.torch.save(dense, {"format": "1"}))

    def _file(self, number: int) -> Path:
        return self._folder / f"round-{int(number)}.safetensors"
