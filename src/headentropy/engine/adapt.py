"""Makes the engine's own view of a model, or says why the model cannot be scored exactly."""

import copy
import hashlib
import itertools
import platform
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

from headentropy.engine.step import BACKEND, Unsupported, register

LAYER_TYPES = {"full_attention", "sliding_attention"}
SAMPLE = 8192  # values of a weight, for its fingerprint


class PackedLinear(nn.Module):
    """A linear layer whose weights are reordered once for oneDNN, not at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 256)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return y


def check_architecture(model: PreTrainedModel) -> None:
    """Refuse what the class and its configuration show. Needs no weights."""
    config = model.config.get_text_config()
    if other := set(getattr(config, "layer_types", None) or ()) - LAYER_TYPES:
        raise Unsupported(f"it has layers of type {min(other)}")
    if any(isinstance(module, nn.Conv1d) for module in model.get_decoder().modules()):
        raise Unsupported("it mixes tokens by convolution or recurrence, outside attention")
    if not model._supports_attention_backend:
        raise Unsupported("its attention does not go through transformers' AttentionInterface")


def stop_tokens(config: GenerationConfig, more: Iterable[int]) -> frozenset[int]:
    eos = config.eos_token_id
    return frozenset([*more, *([eos] if isinstance(eos, int) else eos or ())])


def context_length(config: PreTrainedConfig) -> int | None:
    """The longest sequence that can be scored exactly.

    Past its original length, longrope turns every position by the longest in the call.
    """
    config = config.get_text_config()
    rope: dict[str, Any] = getattr(config, "rope_parameters", None) or {}
    for kind in [rope, *rope.values()]:
        if isinstance(kind, dict) and kind.get("rope_type") == "longrope":
            return int(kind["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None)


def weights_fingerprint(model: PreTrainedModel) -> str:
    """From the signs of a sample of each weight, which training changes and rounding does not."""
    parts = [
        repr((module.active_adapters, module.disable_adapters, module.scaling)).encode()
        for module in model.modules()
        if hasattr(module, "lora_A")
    ]
    for weight in model.parameters():
        sample = weight.detach().flatten()[:: weight.numel() // SAMPLE | 1]
        parts.append(sample.signbit().cpu().numpy().tobytes())
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:16]


def private_view(model: PreTrainedModel) -> PreTrainedModel:
    """New modules around the same weights, so that the caller's model is never changed."""
    register()
    shared = {id(x): x for x in itertools.chain(model.parameters(), model.buffers())}
    view = copy.deepcopy(model, shared).eval()
    view.config.get_text_config()._attn_implementation = BACKEND
    _speed_up(view)
    return view


def _speed_up(parent: nn.Module) -> None:
    for name, child in parent.named_children():
        if type(child) is nn.Linear and _packs(child.weight):
            setattr(parent, name, PackedLinear(child))
        elif fused := _fused_norm(child):
            setattr(parent, name, fused)
        elif not hasattr(child, "base_layer"):  # an adapter may read the weight that it wraps
            _speed_up(child)


@torch.no_grad()
def _fused_norm(module: nn.Module) -> nn.RMSNorm | None:
    """One CUDA kernel for a model's own norm of eight, if a trial shows that they are the same."""
    weight = getattr(module, "weight", None)
    eps = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    if not type(module).__name__.endswith("RMSNorm") or weight is None or not weight.is_cuda:
        return None
    if "forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks:
        return None
    fused = nn.RMSNorm(weight.shape, eps, device="meta")
    fused.weight = weight
    ramp = torch.linspace(-1, 2, weight.numel(), device=weight.device).view_as(weight)
    x, trial = torch.stack([ramp, ramp / 1000]), {"weight": ramp}  # the small row shows eps
    ours, theirs = (torch.func.functional_call(norm, trial, x) for norm in (fused, module))
    return fused if torch.allclose(ours, theirs, atol=1e-5) else None


def _packs(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    if not torch.backends.mkldnn.is_available():
        return False
    return weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
