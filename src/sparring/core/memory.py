"""How much memory a device has to spare."""

import psutil
import torch


def free_memory(device: torch.device) -> int:
    """In bytes. What torch has reserved on a GPU and does not use counts as free."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle
