"""What goes into the engine and what comes out. Importing this file does not import torch.

A row is one position of a sequence, seen as a query: row t has token t as its input and predicts
token t + 1. A tap reduces what the model computes for a row to a few numbers while it is at hand.
It reads the rows of the response and, with `prompt`, those from the request's `first_row` on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """Where R rows of each of B sequences lie. Column j of the K columns is the key at position j.

    Columns after a row's position hold zeros, except that an attention sink is the last column.
    """

    position: Tensor  # [B, R]
    prompt_length: Tensor  # [B, 1]
    regions: Tensor  # [B, 2, K] float32: 1 on the keys of the prompt, and on those of the response


@dataclass(frozen=True)
class AttentionTap:
    """`read(weights [B, H, R, K] in float32, layout)` gives [B, R, ...] for one layer.

    Captured as [rows, L, ...].
    """

    read: Callable[[Tensor, Layout], Tensor]
    prompt: bool = False


@dataclass(frozen=True)
class NormTap:
    """`read(norms [N, L, H])` gives [N, ...] from the Euclidean norm of each head's weights.

    A GPU has the norms without forming the weights.
    """

    read: Callable[[Tensor], Tensor]
    prompt: bool = False


@dataclass(frozen=True)
class ReceivedTap:
    """The attention that each position gets from all tapped rows. Captured as [rows, L, H]."""

    prompt: ClassVar[bool] = True


@dataclass(frozen=True)
class HiddenTap:
    """`read(states)` gives [N, ...] from the L + 1 hidden states [N, D], the embedding first."""

    read: Callable[[Sequence[Tensor]], Tensor]
    prompt: bool = False


@dataclass(frozen=True)
class LogitTap:
    """`read(log-probabilities [N, V] in float32, next tokens [N])` gives [N, ...].

    Defined on the rows that predict a response token.
    """

    read: Callable[[Tensor, Tensor], Tensor]
    prompt: ClassVar[bool] = True


@dataclass(frozen=True)
class ResponseTap:
    """`read(real [B, n], *rows [B, n, ...])` gives [B, ...] from the `sources` of whole responses.

    Each is padded to n rows, on which `real` is false. The sources' rows never leave the device.
    Captured as [...], unless the response is empty.
    """

    read: Callable[..., Tensor]
    sources: tuple[AttentionTap | NormTap | HiddenTap, ...]
    prompt: ClassVar[bool] = False


Tap = AttentionTap | NormTap | ReceivedTap | HiddenTap | LogitTap | ResponseTap


def recorded(taps: Iterable[Tap]) -> tuple[Tap, ...]:
    """The taps whose rows are kept while a sequence runs, each once."""
    groups = (tap.sources if isinstance(tap, ResponseTap) else (tap,) for tap in taps)
    return tuple(dict.fromkeys(tap for group in groups for tap in group))


@dataclass(frozen=True)
class Request:
    """A prompt to continue for up to `max_new_tokens`, or with a given `response` to replay."""

    prompt: Sequence[int]
    max_new_tokens: int = 0
    response: Sequence[int] = ()
    first_row: int | None = None  # the first tapped row; by default the prompt's last
    temperature: float = 0.0  # 0 is greedy
    seed: int = 0


@dataclass(frozen=True)
class Capture:
    """A finished request, with each tap's values up to its last row. A stop token has no row."""

    index: int  # of the request
    response: list[int]
    stopped: bool  # the response ends in a stop token
    first_row: int
    prompt_length: int
    values: dict[Tap, Tensor]

    def rows(self, tap: Tap, span: range) -> Tensor:
        """The values of the rows whose inputs are the tokens at `span`."""
        first = self.first_row if tap.prompt else self.prompt_length
        if span and span.start < first:
            raise IndexError(f"row {span.start} was not tapped: this tap starts at row {first}")
        return self.values[tap][span.start - first : span.stop - first]

    def predicting(self, tap: Tap, span: range) -> Tensor:
        """The values of the rows that predict the tokens at `span`."""
        return self.rows(tap, range(span.start - 1, span.stop - 1))
