import torch
from torch.testing import assert_close

from sparring.core.payloads import Payload
from sparring.parallel.packing import packed, unpacked


def test_tensors_of_any_type_and_layout_come_back_as_they_lay():
    images = torch.rand(2, 3, 4, 5)
    tensors = {
        "odd": torch.tensor([True, False, True]),
        "count": torch.tensor(7),
        "none": torch.empty(0, 3),
        "half": images.bfloat16(),
        "last": images.to(memory_format=torch.channels_last).requires_grad_(),
        "gaps": images[..., ::2],
        "repeated": torch.rand(1, 3).double().expand(4, 3),
    }
    payload = unpacked(packed(Payload({"name": "é", "times": [0.5]}, tensors)))
    assert payload.facts == {"name": "é", "times": [0.5]}
    assert_close(payload.tensors, tensors, rtol=0, atol=0)
    assert payload.tensors["last"].stride() == tensors["last"].stride()
