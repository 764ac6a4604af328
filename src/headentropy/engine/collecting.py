"""Takes the tapped values of finished sequences out of the cache, all of a step's together."""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from headentropy.engine.cache import Cache, integers
from headentropy.engine.sequence import Running
from headentropy.engine.taps import Capture, ResponseTap, Tap

HOST_BYTES = 1 << 22  # of a sequence's values


@torch.inference_mode()
def captures(sequences: Sequence[Running], cache: Cache, taps: Sequence[Tap]) -> list[Capture]:
    """A sequence with few values has them on the host, to be pooled while the device works on."""
    values: dict[Running, dict[Tap, Tensor]] = {sequence: {} for sequence in sequences}
    kept = {tap: cache.tapped[tap] for tap in taps if tap in cache.tapped}
    row_bytes = sum(rows[0].nbytes for rows in kept.values())
    small = {s: (s.fed - s.first_row) * row_bytes <= HOST_BYTES for s in sequences}
    for host in set(small.values()):
        group = [sequence for sequence in sequences if small[sequence] == host]
        for tap in taps:
            if isinstance(tap, ResponseTap):
                parts = _reduced(tap, group, cache, host)
            else:
                parts = _copied(tap, group, cache, host)
            for sequence, part in parts:
                values[sequence][tap] = part
    return [
        Capture(s.index, s.tokens[s.prompt_length :], s.stopped, s.first_row, s.prompt_length, own)
        for s, own in values.items()
    ]


def _copied(
    tap: Tap, sequences: list[Running], cache: Cache, host: bool
) -> Iterator[tuple[Running, Tensor]]:
    if (rows := cache.tapped.get(tap)) is not None:
        slots = [_slots(sequence, tap.prompt) for sequence in sequences]
        index = integers([*chain(*slots)], rows.device)
        chosen = _placed(rows.index_select(0, index), host)
        yield from zip(sequences, chosen.split([*map(len, slots)]), strict=True)


def _reduced(
    tap: ResponseTap, sequences: list[Running], cache: Cache, host: bool
) -> Iterator[tuple[Running, Tensor]]:
    """Responses of like length together, as many as suit the device."""
    left = sorted((s for s in sequences if s.fed > s.prompt_length), key=_length, reverse=True)
    while left:
        sources, longest = [cache.tapped[source] for source in tap.sources], _length(left[0])
        room = 1 << 22 if sources[0].is_cpu else 1 << 28
        most = max(room // (longest * sum(rows[0].nbytes for rows in sources)), 1)
        batch, left = left[:most], left[most:]
        slots = [_slots(s, False) + [-1] * (longest - _length(s)) for s in batch]
        index = integers(slots, sources[0].device)
        real = index >= 0
        index = index.where(real, index[:, :1]).flatten()
        padded = (rows.index_select(0, index).unflatten(0, real.shape) for rows in sources)
        yield from zip(batch, _placed(tap.read(real, *padded), host), strict=True)


def _length(sequence: Running) -> int:
    return sequence.fed - sequence.prompt_length


def _slots(sequence: Running, prompt: bool) -> list[int]:
    start = 0 if prompt else sequence.prompt_length - sequence.first_row
    return sequence.rows[start : sequence.fed - sequence.first_row]


def _placed(values: Tensor, host: bool) -> Tensor:
    if host and values.is_cuda:  # torch reuses pinned memory, so a copy meets no page faults
        return torch.empty_like(values, device="cpu", pin_memory=True).copy_(values)
    return values.cpu() if host else values
