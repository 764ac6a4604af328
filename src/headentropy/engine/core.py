"""The decoding loop: plan a step, run it, choose tokens, hand over the finished sequences."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel

from headentropy.engine import devices, graphs, paged
from headentropy.engine.adapt import (
    check_architecture,
    context_length,
    private_view,
    stop_tokens,
    weights_fingerprint,
)
from headentropy.engine.cache import Cache, integers
from headentropy.engine.choosing import choose
from headentropy.engine.collecting import captures
from headentropy.engine.scheduler import Limits, Scheduler, pages_for, shared_prefix
from headentropy.engine.sequence import Piece, Running, first_row
from headentropy.engine.step import Step, Unsupported
from headentropy.engine.taps import Capture, HiddenTap, ReceivedTap, Request, Tap, recorded
from headentropy.records import HeadEntropyError

log = logging.getLogger(__name__)


@contextmanager
def refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as reason:
        raise HeadEntropyError(f"{name} cannot be scored exactly: {reason}") from None


class _Trial(NamedTuple):
    page_bytes: int
    row_bytes: int
    capturable: bool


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
        self.spread = len({weight.device for weight in model.parameters()}) > 1
        self.kernel = paged.runs(self.device, model.dtype)
        self._trials: dict[tuple[Tap, ...], _Trial] = {}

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
        self, requests: Sequence[Request], asked: tuple[Tap, ...], limits: Limits, share: float
    ) -> Iterator[Capture]:
        prefix, taps = shared_prefix(requests), recorded(asked)
        cache = self._cache(requests, len(prefix), taps, share)
        scheduler = Scheduler(requests, self.stops, limits, cache.pages, cache.rows)
        scheduler.shared, scheduler.shared_pages = len(prefix), self._prefill(prefix, cache, limits)
        done: list[Capture] = []
        with ExitStack() as stack:
            forward: graphs.Forward = self._forward
            if self._trial(taps).capturable:
                forward = stack.enter_context(closing(graphs.Graphs(forward, self.device)))
            while pieces := scheduler.plan():
                step, logits = self._step(pieces, scheduler.fresh, cache, taps, limits, forward)
                scheduler.fresh.clear()
                yield from done  # the caller works on them while a GPU runs this step
                self._advance(pieces, step, logits)
                del step, logits
                finished = [piece.sequence for piece in pieces if not piece.sequence.waiting]
                done = captures(finished, cache, asked)
                for sequence in finished:
                    scheduler.finish(sequence)
        yield from done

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
        page_bytes, row_bytes, _ = self._trial(taps)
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
        more_pages, more_rows = int(share * more_pages), int(share * more_rows)
        return Cache(base + pages[-1] + more_pages, rows[-1] + more_rows, self.kernel)

    @torch.inference_mode()
    def _trial(self, taps: tuple[Tap, ...]) -> _Trial:
        """What feeding a few tokens shows."""
        if taps not in self._trials:
            cache, sequence = Cache(1, 3, self.kernel), Running(0, Request([0], 0, [0, 0]), ())
            sequence.pages, sequence.rows = [1], [0, 1, 2]
            pieces, last = [Piece(sequence, 0, 2)], [Piece(sequence, 2, 1)]
            step, logits = self._step(pieces, [(1, 0)], cache, taps, self.limits, self._forward)
            self._advance(pieces, step, logits)
            step = Step(last, cache, taps, self.limits, self.layers, self.device)
            possible = self.device.type == "cuda" and step.static and not self.spread
            capturable = possible and graphs.capturable(self._forward, step)
            self._trials[taps] = _Trial(cache.page_bytes(), cache.row_bytes(), capturable)
        return self._trials[taps]

    def _prefill(self, prefix: list[int], cache: Cache, limits: Limits) -> list[int]:
        """Feed the shared prefix once, and return its pages."""
        sequence = Running(0, Request([*prefix, 0]), ())
        sequence.pages = cache.pages.take(pages_for(len(prefix)))
        for start in range(0, len(prefix), limits.tokens):
            piece = Piece(sequence, start, min(limits.tokens, len(prefix) - start))
            fresh = [] if start else [(page, 0) for page in sequence.pages]
            self._step([piece], fresh, cache, (), limits, self._forward)
        return sequence.pages

    @torch.inference_mode()
    def _step(
        self,
        pieces: Sequence[Piece],
        fresh: Sequence[tuple[int, int]],
        cache: Cache,
        taps: tuple[Tap, ...],
        limits: Limits,
        forward: graphs.Forward,
    ) -> tuple[Step, Tensor]:
        """Start the model's pass. Nothing here waits for its logits."""
        cache.begin(fresh, self.device)
        step = Step(pieces, cache, taps, limits, self.layers, self.device)
        return step, forward(step)

    def _forward(self, step: Step) -> Tensor:
        """The logits of the rows that predict a token; in a static step, those of all rows."""
        rows = step.ids if step.static else step.predicting_offsets
        keep = {} if step.static else {"logits_to_keep": rows.cpu() if self.spread else rows}
        with refusing(self.name):
            output = self.model(
                input_ids=step.ids[None],
                position_ids=step.positions[None],
                # Without one, transformers waits for the device to look for packed sequences.
                attention_mask=torch.ones_like(step.ids, dtype=torch.bool)[None],
                use_cache=False,
                output_hidden_states=any(isinstance(tap, HiddenTap) for tap in step.recorder.taps),
                step=step,
                **keep,
            )
            if step.layers != self.layers or len(step.heads) != 1:
                raise Unsupported("not every layer has one attention with the same number of heads")
            if output.logits.shape[1] != len(rows):
                raise Unsupported("it cannot compute the logits of chosen rows")
        step.recorder.store(step.blocks, output.hidden_states)
        return output.logits[0].to(self.device)

    @torch.inference_mode()
    def _advance(self, pieces: Sequence[Piece], step: Step, logits: Tensor) -> None:
        chosen: dict[Running, dict[int, int]] = {piece.sequence: {} for piece in pieces}
        if wanted := step.predicting:
            logits = logits[step.predicting_offsets] if step.static else logits
            tokens = choose(logits, wanted, self.suppressed)
            if tokens is None:
                raise HeadEntropyError(
                    f"{self.name} gave logits that are not finite; try --dtype float32"
                )
            slots = [sequence.rows[at - sequence.first_row] for sequence, at in wanted]
            step.recorder.logits(logits, *integers([tokens, slots], self.device))
            for (sequence, at), token in zip(wanted, tokens, strict=True):
                chosen[sequence][at] = token
        for piece in pieces:
            piece.advance(chosen[piece.sequence])


def _longest(request: Request) -> int:
    return len(request.prompt) + len(request.response) + request.max_new_tokens
