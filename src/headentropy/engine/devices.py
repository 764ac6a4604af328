"""What the hardware offers: a device, a dtype that it computes in, and free memory."""

import psutil
import torch

from headentropy.engine.scheduler import Limits
from headentropy.records import HeadEntropyError


def pick_device(name: str | None = None) -> torch.device:
    offered = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(name or offered)
    except RuntimeError as error:
        raise HeadEntropyError(f"{name!r} is no device; try cpu, cuda or cuda:1") from error
    if device.type != "cpu" and (
        device.type != offered.type or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise HeadEntropyError(f"torch sees no device {name} here")
    return device


def default_dtype(device: torch.device) -> str:
    """bfloat16 wherever the hardware computes in it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "cpu":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    else:
        native = True
    return "bfloat16" if native else "float32"


def free_memory(device: torch.device) -> int:
    """Bytes. Devices other than CUDA's are taken to share the host's memory."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    return int(psutil.virtual_memory().available)


def default_budget(device: torch.device) -> int:
    """Bytes for the cache. The rest is for a step's activations and, on a host, other programs."""
    return int(free_memory(device) * (0.75 if device.type == "cuda" else 0.5))


def default_limits(device: torch.device) -> Limits:
    if device.type == "cpu":
        return Limits(sequences=128, tokens=512, spare=16)
    return Limits(sequences=512, tokens=4096, spare=0, scores=1 << 21, gathered=1 << 15)
