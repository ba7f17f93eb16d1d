"""What one process sends to another: tensors and JSON, and never a pickle."""

import json
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor


@dataclass(frozen=True)
class Payload:
    facts: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """The length of the facts, the facts, and then a safetensors file."""
        facts = json.dumps(self.facts).encode()
        # Copies, as safetensors refuses tensors that share memory.
        dense = {
            name: tensor.detach().to("cpu", copy=True).contiguous()
            for name, tensor in self.tensors.items()
        }
        return len(facts).to_bytes(8, "little") + facts + safetensors.torch.save(dense)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Payload":
        end = 8 + int.from_bytes(content[:8], "little")
        return cls(json.loads(content[8:end]), safetensors.torch.load(content[end:]))

    def under(self, prefix: str) -> dict[str, Tensor]:
        """The tensors that `prefixed` gave this prefix, by their own names."""
        own = ((name.partition("/"), tensor) for name, tensor in self.tensors.items())
        return {name: tensor for (first, _, name), tensor in own if first == prefix}


def prefixed(prefix: str, tensors: dict[str, Any]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": each for name, each in tensors.items() if torch.is_tensor(each)}
