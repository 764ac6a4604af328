"""Has a vLLM server generate the token ids, and replays them here for the taps."""

import itertools
import os
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import urllib3

from headentropy.engine.adapt import context_length, stop_tokens
from headentropy.engine.core import Engine
from headentropy.engine.loading import Checkpoint
from headentropy.engine.taps import Capture, LogitTap, Request, Tap
from headentropy.records import HeadEntropyError

AT_ONCE = 256  # requests
RETRIES = urllib3.Retry(
    4,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=1,
    raise_on_status=False,
    respect_retry_after_header=False,
)
# How far a token's log-probability is below the best. Rounding never makes that a whole nat.
SHORTFALL = LogitTap(lambda x, tokens: x.amax(1) - x.gather(1, tokens[:, None])[:, 0])


class Server:
    """Stands in for the engine, which is loaded only if there is something to tap."""

    def __init__(
        self,
        url: str,
        checkpoint: Checkpoint,
        stops: Iterable[int],
        engine: Callable[[], Engine],
        timeout: float,
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise HeadEntropyError(f"--server must look like http://127.0.0.1:8000, unlike {url!r}")
        self.url = url.rstrip("/").removesuffix("/v1")
        self.checkpoint, self.engine = checkpoint, engine
        self.context = context_length(checkpoint.config)
        self.stops = stop_tokens(checkpoint.generation, stops)
        key = os.environ.get("VLLM_API_KEY")
        self.http = urllib3.PoolManager(
            maxsize=AT_ONCE,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
            retries=RETRIES,
        )

    def run(self, requests: Sequence[Request], taps: Iterable[Tap] = ()) -> Iterator[Capture]:
        taps = list(taps)
        longest = max((len(r.prompt) + r.max_new_tokens for r in requests), default=0)
        if longest and longest > (self.model.get("max_model_len") or longest):
            raise HeadEntropyError(
                f"{self.url} takes {self.model['max_model_len']} tokens, and a prompt with its "
                f"budget has {longest}: start the server with --max-model-len {longest}"
            )
        engine = self.engine() if taps and requests else None
        for arrived in self._responses(requests):
            if engine:
                numbers = list(arrived)
                again = [
                    replace(requests[n], max_new_tokens=0, response=arrived[n]) for n in numbers
                ]
                for capture in checked_replay(engine, again, taps):
                    yield replace(capture, index=numbers[capture.index])
                continue
            for number, ids in arrived.items():
                length = len(requests[number].prompt)
                yield Capture(number, ids, ids[-1] in self.stops, length, length, {})

    @cached_property
    def model(self) -> dict[str, Any]:
        """The server's entry for our model. Its `root` is what the server loaded."""
        source, commit = self.checkpoint.source, self.checkpoint.revision
        cards = self._call("GET", "models", lambda reply: [dict(card) for card in reply["data"]])
        for card in cards:
            root = Path(str(card.get("root")))
            if root.resolve() == Path(source).resolve() or root.parts[-2:] == ("snapshots", commit):
                return dict(card)
        held = ", ".join(str(card.get("root")) for card in cards)
        raise HeadEntropyError(f"{self.url} holds {held:.200}, not {source}: give both one name")

    def _responses(self, requests: Sequence[Request]) -> Iterator[dict[int, list[int]]]:
        """All that has arrived since the last time, by number."""
        results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        unsent, pending = enumerate(requests), 0
        # Its threads are daemons, so an interrupt does not wait for the server.
        with ThreadPool(max(min(AT_ONCE, len(requests)), 1)) as pool:
            while True:
                for item in itertools.islice(unsent, 2 * AT_ONCE - pending):
                    pool.apply_async(self._complete, item, {}, results.put, results.put)
                    pending += 1
                if not pending:
                    return
                batch = [results.get(), *(results.get() for _ in range(results.qsize()))]
                pending -= len(batch)
                yield dict(result for result in batch if not isinstance(result, BaseException))
                for result in batch:
                    if isinstance(result, BaseException):
                        raise result

    def _complete(self, number: int, request: Request) -> tuple[int, list[int]]:
        body = {
            "model": self.model.get("id"),
            "prompt": list(request.prompt),
            "max_tokens": request.max_new_tokens,
            "temperature": request.temperature,
            "seed": request.seed % 2**63,
            "stop_token_ids": sorted(self.stops),
            "logit_bias": dict.fromkeys(self.checkpoint.generation.suppress_tokens or (), -100),
            "return_token_ids": True,
            # The server would fill these in from the model's own defaults.
            "repetition_penalty": 1.0,
            "top_p": 1.0,
            "top_k": 0,
            "min_p": 0.0,
        }
        ids = self._call(
            "POST", "completions", lambda r: list(map(int, r["choices"][0]["token_ids"])), body
        )
        if len(ids) != request.max_new_tokens and not self.stops.intersection(ids[-1:]):
            raise HeadEntropyError(
                f"{self.url} ended an answer after {len(ids)} of {request.max_new_tokens} tokens, "
                "without a stop token. Start it with --generation-config vllm, and run this again"
            )
        return number, ids

    def _call(self, method: str, path: str, read: Callable[[Any], Any], body: Any = None) -> Any:
        url = f"{self.url}/v1/{path}"
        try:
            reply = self.http.request(method, url, json=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise HeadEntropyError(
                f"no answer from {url} ({getattr(error, 'reason', error)}). What is finished is "
                "saved, and the same command goes on once the server is up"
            ) from None
        if reply.status != 200:
            key = "; set VLLM_API_KEY" if reply.status == 401 else ""
            raise HeadEntropyError(f"{url} answered {reply.status}: {reply.data!r:.300}{key}")
        try:
            return read(reply.json())
        except (LookupError, TypeError, ValueError):
            raise HeadEntropyError(
                f"{url} does not answer like a vLLM that returns token ids: {reply.data!r:.300}"
            ) from None


def checked_replay(
    engine: Engine, requests: Sequence[Request], taps: Iterable[Tap]
) -> Iterator[Capture]:
    """Refuses a server's greedy responses where this model would have chosen otherwise."""
    foreign = tokens = 0
    for capture in engine.run(requests, [*taps, SHORTFALL]):
        if not requests[capture.index].temperature:
            span = range(capture.prompt_length, capture.prompt_length + len(capture.response))
            foreign += int((capture.predicting(SHORTFALL, span) > 1).sum())
            tokens += len(span)
        if foreign > 1 + tokens / 50:
            raise HeadEntropyError(
                f"the server's weights are not those of {engine.name}, which would not have chosen "
                f"{foreign} of its {tokens} tokens. Serve the same revision, and start a new run"
            )
        yield capture
