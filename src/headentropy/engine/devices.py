"""What the hardware offers: a device, a dtype that it computes in, and free memory."""

import os

import psutil
import torch

from headentropy.engine.scheduler import Limits
from headentropy.records import HeadEntropyError


def pick_device(name: str | None = None) -> torch.device:
    """By default the accelerator, and under torchrun the one of this worker's rank."""
    offered = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if not name and offered.type != "cpu" and "LOCAL_RANK" in os.environ:
        name = f"{offered.type}:{os.environ['LOCAL_RANK']}"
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


def spread(device: torch.device) -> dict[int, int]:
    """The free memory of each GPU that a model may spread over: none, if one was named."""
    count = torch.cuda.device_count() if device == torch.device("cuda") else 0
    return {n: free_memory(torch.device("cuda", n)) for n in range(count)}


def roomiest(model: torch.nn.Module) -> torch.device:
    """Where the cache goes, of the devices that hold the model's weights."""
    used = {weight.device for weight in model.parameters()}
    if torch.device("meta") in used:
        raise HeadEntropyError("some of the model's weights are offloaded: load all onto devices")
    return max(used, key=lambda device: (device.type != "cpu", free_memory(device)))


def out_of_memory(error: BaseException) -> bool:
    """torch's allocator for the CPU raises a plain RuntimeError."""
    typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return typed or "can't allocate memory" in str(error) or "out of memory" in str(error)


def default_budget(device: torch.device) -> int:
    """Bytes for the cache. The rest is for a step's activations and, on a host, other programs."""
    return int(free_memory(device) * (0.75 if device.type == "cuda" else 0.5))


def default_limits(device: torch.device) -> Limits:
    if device.type == "cpu":
        return Limits(sequences=128, tokens=512, spare=16)
    return Limits(
        sequences=512, tokens=4096, spare=0, scores=1 << 21, gathered=1 << 15, static=True
    )
