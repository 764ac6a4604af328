"""Which rows predict a token, and which token follows each."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from headentropy.engine.sequence import Piece, Running

Row = tuple[Running, int]  # a sequence, and a position in it


def predicting_rows(pieces: Sequence[Piece], given: bool) -> tuple[list[Row], list[int]]:
    """The rows that need logits, and their offsets in the step.

    They predict a new token or, with `given`, a response token that is known already.
    """
    rows, offsets, offset = [], [], 0
    for piece in pieces:
        sequence = piece.sequence
        first = (sequence.prompt_length if given else len(sequence.tokens)) - 1
        stop = min(
            piece.stop, (sequence.limit if sequence.generating else len(sequence.tokens)) - 1
        )
        for at in range(max(first, piece.start), stop):
            rows.append((sequence, at))
            offsets.append(offset + at - piece.start)
        offset += piece.count
    return rows, offsets


def choose(logits: Tensor, rows: Sequence[Row], suppressed: list[int]) -> list[int] | None:
    """The token after each row: the one that is given, else the likeliest or a sampled one.

    None if the logits are not finite.
    """
    if suppressed:
        logits = logits.clone()
        logits[:, suppressed] = -torch.inf
    best, tokens = logits.max(-1)
    if sampled := [(i, s.request, at) for i, (s, at) in enumerate(rows) if s.request.temperature]:
        # A draw depends on the request's seed and the position alone, not on the batch.
        draws = [(r.temperature, random.Random(f"{r.seed} {at}").random()) for _, r, at in sampled]
        temperature, draw = torch.tensor(draws, device=logits.device).T[..., None]
        which = [i for i, _, _ in sampled]
        totals = (logits[which].float() / temperature).softmax(-1).cumsum(-1)
        picked = torch.searchsorted(totals, (1 - draw) * totals[:, -1:])
        tokens[which] = picked[:, 0]
    chosen = tokens.where(best.isfinite(), -1).tolist()
    if -1 in chosen:
        return None
    return [
        s.tokens[at + 1] if at + 1 < len(s.tokens) else token
        for (s, at), token in zip(rows, chosen, strict=True)
    ]
