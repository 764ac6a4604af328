"""Each head's trace beside the size of the gradient that reaches its attention scores."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from headentropy.analysis.results import Row
from headentropy.engine.taps import Request
from headentropy.features import jacobian_trace


def head_gradients(model: PreTrainedModel, requests: Sequence[Request]) -> Iterator[Row]:
    """Means over the requests. Switches the model to eager attention, which keeps its weights."""
    if not requests:
        return
    model.set_attn_implementation("eager")
    traces, sizes = torch.stack([_measure(model, r) for r in requests]).mean(0).cpu().numpy()
    for (layer, head), trace in np.ndenumerate(traces):
        yield {"layer": layer, "head": head, "trace": trace, "gradient": sizes[layer, head]}


def _measure(model: PreTrainedModel, request: Request) -> Tensor:
    """[2, L, H], over the rows that predict the response, whose cross-entropy is the loss."""
    ids = torch.tensor([*request.prompt, *request.response], device=model.device)
    count = len(request.response)
    output = model(ids[None, :-1], output_attentions=True, use_cache=False, logits_to_keep=count)
    loss = F.cross_entropy(output.logits[0].float(), ids[-count:].to(output.logits.device))
    p, upstream = (
        torch.stack([layer[0, :, -count:].detach().to(ids.device).float() for layer in layers])
        for layers in (output.attentions, torch.autograd.grad(loss, output.attentions))
    )
    reaching = p * (upstream - (p * upstream).sum(-1, keepdim=True))  # through diag(p) - p p^T
    sink = 1 - p.sum(-1, keepdim=True)
    trace = jacobian_trace(torch.cat([p, sink], -1))
    return torch.stack([trace.mean(-1), reaching.norm(dim=-1).mean(-1)])
