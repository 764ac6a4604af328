"""The decoding loop: plan a step, run it, choose tokens, hand over the finished sequences."""

import dataclasses
import logging
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import PreTrainedModel

from headentropy.engine import devices
from headentropy.engine.adapt import (
    check_architecture,
    context_length,
    private_view,
    stop_tokens,
    weights_fingerprint,
)
from headentropy.engine.cache import Cache
from headentropy.engine.recorder import capture
from headentropy.engine.scheduler import Limits, Scheduler, pages_for, shared_prefix
from headentropy.engine.sequence import Piece, Running, first_row
from headentropy.engine.step import Step, Unsupported
from headentropy.engine.taps import Capture, HiddenTap, LogitTap, ReceivedTap, Request, Tap
from headentropy.records import HeadEntropyError

log = logging.getLogger(__name__)


@contextmanager
def refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as reason:
        raise HeadEntropyError(f"{name} cannot be scored exactly: {reason}") from None


class Engine:
    """Generates or replays many requests at once, and taps their rows in the same pass.

    The model is left as it was, and each `run` has its own state, so threads can share an engine.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        stops: Iterable[int] = (),
        memory: int | None = None,
        limits: Limits | None = None,
    ) -> None:
        """`stops` adds to the generation config's. `memory` is the cache's, in bytes."""
        self.name = model.name_or_path or type(model).__name__
        with refusing(self.name):
            check_architecture(model)
        self.device, self.memory = devices.roomiest(model), memory
        self.limits = limits or devices.default_limits(self.device)
        self.context = context_length(model.config)
        self.layers: int = model.config.get_text_config().num_hidden_layers
        self.vocabulary: int = model.config.get_text_config().vocab_size
        self.stops = stop_tokens(model.generation_config, stops)
        self.suppressed = list(model.generation_config.suppress_tokens or ())
        self.weights = weights_fingerprint(model)
        self.model = private_view(model)
        self._sizes: dict[tuple[Tap, ...], tuple[int, int]] = {}

    def run(self, requests: Sequence[Request], taps: Iterable[Tap] = ()) -> Iterator[Capture]:
        """A capture for each request, in the order in which they finish.

        Out of memory, the unfinished requests start again with half the batch and half the cache.
        """
        taps = tuple(dict.fromkeys(taps))
        for request in requests:
            self._check(request)
        limits = self.limits
        if ReceivedTap() in taps:  # wrong guesses and padding would stay in a sum over rows
            limits = dataclasses.replace(limits, spare=0, static=False)
        left, share = dict(enumerate(requests)), 1.0
        while numbers := list(left):
            try:
                for done in self._attempt(list(left.values()), taps, limits, share):
                    del left[numbers[done.index]]
                    yield dataclasses.replace(done, index=numbers[done.index])
            except (MemoryError, RuntimeError) as error:
                if not devices.out_of_memory(error):
                    raise
                if limits.halved() == limits:
                    raise HeadEntropyError(
                        f"{self.device} is out of memory even for one sequence: free some, or "
                        "lower --max-new-tokens or --features, or run a smaller model"
                    ) from None
                limits, share = limits.halved(), share / 2
                log.warning("out of memory: going on with %d sequences at once", limits.sequences)

    def _attempt(
        self, requests: Sequence[Request], taps: tuple[Tap, ...], limits: Limits, share: float
    ) -> Iterator[Capture]:
        prefix = shared_prefix(requests)
        cache = self._cache(requests, len(prefix), taps, share)
        scheduler = Scheduler(requests, self.stops, limits, cache.pages, cache.rows)
        scheduler.shared, scheduler.shared_pages = len(prefix), self._prefill(prefix, cache, limits)
        while pieces := scheduler.plan():
            self._step(pieces, scheduler.fresh, cache, taps, limits)
            scheduler.fresh.clear()
            for sequence in (piece.sequence for piece in pieces if not piece.sequence.waiting):
                yield capture(sequence, cache)
                scheduler.finish(sequence)

    def _check(self, request: Request) -> None:
        ids = [*request.prompt, *request.response]
        if not request.prompt:
            raise HeadEntropyError("a prompt needs at least one token")
        if min(ids) < 0 or max(ids) >= self.vocabulary:
            raise HeadEntropyError(f"{self.name} knows only the ids 0 to {self.vocabulary - 1}")
        if self.context and _longest(request) > self.context:
            raise HeadEntropyError(
                f"{_longest(request)} tokens do not fit {self.name}'s context of {self.context}"
            )

    def _cache(
        self, requests: Sequence[Request], shared: int, taps: tuple[Tap, ...], share: float
    ) -> Cache:
        """The longest request, and a `share` of what the others can use within the budget."""
        page_bytes, row_bytes = self._measure(taps)
        base = pages_for(shared)
        pages = sorted(pages_for(_longest(r)) - max(base - 1, 0) for r in requests)
        rows = sorted(_longest(r) - first_row(r) for r in requests)
        budget = self.memory or devices.default_budget(self.device)
        least = (base + pages[-1] + 1) * page_bytes + rows[-1] * row_bytes
        if least > budget:
            raise HeadEntropyError(
                f"the longest sequence needs {least / 1e9:.3g} GB of cache and the budget is "
                f"{budget / 1e9:.3g} GB: raise --memory, or lower --max-new-tokens or --features"
            )
        more_pages, more_rows = (sum(x[-self.limits.sequences : -1]) for x in (pages, rows))
        share *= min(1, (budget - least) / max(more_pages * page_bytes + more_rows * row_bytes, 1))
        return Cache(base + pages[-1] + int(share * more_pages), rows[-1] + int(share * more_rows))

    def _measure(self, taps: tuple[Tap, ...]) -> tuple[int, int]:
        """The bytes of a page and of a row, seen by feeding two tokens."""
        if taps not in self._sizes:
            cache, sequence = Cache(1, 2), Running(0, Request([0], response=[0]), ())
            sequence.pages, sequence.rows = [1], [0, 1]
            self._step([Piece(sequence, 0, 2)], [(1, 0)], cache, taps, self.limits)
            self._sizes[taps] = cache.page_bytes(), cache.row_bytes()
        return self._sizes[taps]

    def _prefill(self, prefix: list[int], cache: Cache, limits: Limits) -> list[int]:
        """Feed the shared prefix once, and return its pages."""
        sequence = Running(0, Request([*prefix, 0]), ())
        sequence.pages = cache.pages.take(pages_for(len(prefix)))
        for start in range(0, len(prefix), limits.tokens):
            piece = Piece(sequence, start, min(limits.tokens, len(prefix) - start))
            fresh = [] if start else [(page, 0) for page in sequence.pages]
            self._step([piece], fresh, cache, (), limits)
        return sequence.pages

    @torch.inference_mode()
    def _step(
        self,
        pieces: Sequence[Piece],
        fresh: Sequence[tuple[int, int]],
        cache: Cache,
        taps: tuple[Tap, ...],
        limits: Limits,
    ) -> None:
        cache.begin(fresh, self.device)
        step = Step(pieces, cache, taps, limits, self.layers, self.device)
        wanted = _predicting_rows(pieces, any(isinstance(tap, LogitTap) for tap in taps))
        rows = torch.tensor([offset for _, _, offset in wanted] or [0])  # indexes any device
        keep = {} if step.static else {"logits_to_keep": rows}
        with refusing(self.name):
            output = self.model(
                input_ids=step.ids[None],
                position_ids=step.positions[None],
                # Without one, transformers waits for the device to look for packed sequences.
                attention_mask=torch.ones_like(step.ids, dtype=torch.bool)[None],
                use_cache=False,
                output_hidden_states=any(isinstance(tap, HiddenTap) for tap in taps),
                step=step,
                **keep,
            )
            if step.layers != self.layers or len(step.heads) != 1:
                raise Unsupported("not every layer has one attention with the same number of heads")
            if output.logits.shape[1] != len(step.ids if step.static else rows):
                raise Unsupported("it cannot compute the logits of chosen rows")
        step.recorder.store(step.blocks, output.hidden_states)
        chosen: dict[Running, dict[int, int]] = {piece.sequence: {} for piece in pieces}
        if wanted:
            logits = output.logits[0, rows if step.static else slice(None)].to(self.device)
            tokens = self._choose(logits, [(s, at) for s, at, _ in wanted])
            slots = [sequence.rows[at - sequence.first_row] for sequence, at, _ in wanted]
            step.recorder.logits(logits, *torch.tensor([tokens, slots], device=self.device))
            for (sequence, at, _), token in zip(wanted, tokens, strict=True):
                chosen[sequence][at] = token
        for piece in pieces:
            piece.advance(chosen[piece.sequence])

    def _choose(self, logits: Tensor, rows: list[tuple[Running, int]]) -> list[int]:
        """The token after each row: the one that is given, else the likeliest or a sampled one."""
        if self.suppressed:
            logits = logits.clone()
            logits[:, self.suppressed] = -torch.inf
        best, tokens = logits.max(-1)
        if sampled := [
            (i, s.request, at) for i, (s, at) in enumerate(rows) if s.request.temperature
        ]:
            # A draw depends on the request's seed and the position alone, not on the batch.
            draws = [
                (r.temperature, random.Random(f"{r.seed} {at}").random()) for _, r, at in sampled
            ]
            temperature, draw = torch.tensor(draws, device=self.device).T[..., None]
            which = [i for i, _, _ in sampled]
            totals = (logits[which].float() / temperature).softmax(-1).cumsum(-1)
            picked = torch.searchsorted(totals, (1 - draw) * totals[:, -1:])
            tokens[which] = picked[:, 0]
        chosen = tokens.where(best.isfinite(), -1).tolist()
        if -1 in chosen:
            raise HeadEntropyError(
                f"{self.name} gave logits that are not finite; try --dtype float32"
            )
        return [
            s.tokens[at + 1] if at + 1 < len(s.tokens) else token
            for (s, at), token in zip(rows, chosen, strict=True)
        ]


def _longest(request: Request) -> int:
    return len(request.prompt) + len(request.response) + request.max_new_tokens


def _predicting_rows(pieces: Sequence[Piece], given: bool) -> list[tuple[Running, int, int]]:
    """(sequence, position, offset in the step) of the rows that need logits.

    They predict a new token or, with `given`, a response token that is known already.
    """
    rows, offset = [], 0
    for piece in pieces:
        sequence = piece.sequence
        first = (sequence.prompt_length if given else len(sequence.tokens)) - 1
        stop = min(
            piece.stop, (sequence.limit if sequence.generating else len(sequence.tokens)) - 1
        )
        rows += [
            (sequence, at, offset + at - piece.start) for at in range(max(first, piece.start), stop)
        ]
        offset += piece.count
    return rows
