"""How much memory a device has to spare."""

import psutil
import torch

# A CPU gains nothing from more of a large job at once. So each part of an audit gets these bytes:
# a pass's activations, the rows that step together, and the images of a chunk.
CPU_SHARE = 2**29


def free_memory(device: torch.device) -> int:
    """In bytes. What torch has reserved on a GPU and does not use counts as free."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle
