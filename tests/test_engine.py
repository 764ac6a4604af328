"""The engine against `generate` and eager attention, on the CPU and on CUDA where there is one."""

import copy
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForCausalLM

from headentropy import rows
from headentropy.baselines.llm_check import DIAGONAL
from headentropy.baselines.lookback_lens import MASSES
from headentropy.catalogue import select_features
from headentropy.engine import attention, collecting, graphs, paged
from headentropy.engine.cache import Cache
from headentropy.engine.core import Engine
from headentropy.engine.scheduler import Limits, Scheduler
from headentropy.engine.sequence import Piece, Running
from headentropy.engine.step import Step
from headentropy.engine.taps import AttentionTap, HiddenTap, LogitTap, ReceivedTap, Request
from headentropy.features import SHANNON, TRACE, jacobian_trace
from headentropy.records import HeadEntropyError, Spans

LOGPROB = LogitTap(lambda logprobs, tokens: logprobs.gather(1, tokens[:, None])[:, 0])
LAST_STATE = HiddenTap(lambda states: states[-1], prompt=True)
TAPS = [TRACE, LOGPROB, LAST_STATE]
NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_CUDA)])
def device(request):
    return request.param


def run(engine, requests, taps=TAPS):
    return sorted(engine.run(requests, taps), key=lambda capture: capture.index)


def close(ours, theirs, tolerance=1e-5):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0, check_device=False)


def assert_eager(model, request, capture):
    ids = [*request.prompt, *capture.response]
    weights, states, logprobs = tiny.eager(model, ids)
    sink = 1 - weights.sum(-1)  # zero in a model without sinks
    trace = (1 - weights.square().sum(-1) - sink.square()).permute(2, 0, 1)
    tapped = slice(capture.first_row, len(ids) - capture.stopped)
    close(capture.values[TRACE], trace[tapped])
    close(capture.values[LAST_STATE], states[-1, tapped], 2e-4)
    response = range(len(request.prompt), len(ids))
    expected = torch.stack([logprobs[t - 1, ids[t]] for t in response])
    close(capture.predicting(LOGPROB, response), expected, 1e-4)


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert a.response == b.response
        close(a.values[TRACE], b.values[TRACE], 2e-5)  # each may be 1e-5 from eager attention


def spy(monkeypatch, owner, name):
    """Record the arguments of every call of a method."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or method(*args))
    return calls


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_tokens_equal_generate_and_taps_equal_eager_attention(family, device):
    model = tiny.model(family, device)
    requests = [Request(p, 20, first_row=len(p) - 5) for p in tiny.prompts(5, shared=45)]
    for request, capture in zip(requests, run(Engine(model), requests), strict=True):
        assert capture.response == tiny.greedy(model, request.prompt, 20)
        assert_eager(model, request, capture)


def test_gemma4_inside_its_multimodal_wrapper(device):
    config = AutoConfig.for_model("gemma4", text_config=tiny.SHAPE | tiny.GEMMA4)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval().to(device)
    requests = [Request(p, 20) for p in tiny.prompts(3, shared=20)]
    for request, capture in zip(requests, run(Engine(model), requests), strict=True):
        assert_eager(model, request, capture)


@pytest.mark.parametrize("family", ["qwen3", "gemma4", "gpt_oss_sinks"])
def test_replay_equals_decoding(family, device):
    engine, prompts = Engine(tiny.model(family, device)), tiny.prompts(6, shared=32)
    decoded = run(engine, [Request(p, 40) for p in prompts])
    replays = [Request(p, response=c.response) for p, c in zip(prompts, decoded, strict=True)]
    replayed = run(engine, replays)
    assert_same(replayed, decoded)
    assert_eager(tiny.model(family, device), replays[0], replayed[0])


@pytest.mark.parametrize("seed", range(8))
def test_any_order_and_any_limits_give_the_single_results(seed, device):
    rng, model = random.Random(seed), tiny.model("mistral", device)
    requests = [
        Request(
            p, rng.randint(1, 40), first_row=rng.randrange(len(p)), temperature=seed % 2, seed=i
        )
        for i, p in enumerate(tiny.prompts(8, shared=rng.choice([0, 31, 64]), seed=seed))
    ]
    rng.shuffle(requests)
    plain = Engine(model, limits=Limits(1, 4096, 0))
    limits = Limits(
        rng.randint(2, 9),
        rng.choice([5, 33, 200]),
        rng.choice([0, 16]),
        *rng.choice([(), (0, 0), (10**9, 10**9)]),
        static=seed >= 4,
    )
    engine = Engine(model, memory=rng.choice([200_000, 10**8]), limits=limits)
    assert_same(run(engine, requests), [run(plain, [r])[0] for r in requests])


def test_a_sequence_that_loses_its_memory_is_replayed_to_the_same_result(monkeypatch, device):
    model = tiny.model("llama", device)
    # Many short responses teach the scheduler to expect little of the long ones.
    requests = [Request(p, 1 if i < 30 else 90) for i, p in enumerate(tiny.prompts(38, longest=9))]
    expected = run(Engine(model), requests)
    released = spy(monkeypatch, Scheduler, "_release")
    assert_same(run(Engine(model, memory=170_000), requests), expected)
    assert len(released) > len(requests)


def test_the_cache_stays_inside_its_budget_or_the_request_is_refused(monkeypatch):
    made = spy(monkeypatch, Cache, "__init__")
    requests = [Request(p, 30) for p in tiny.prompts(20)]
    run(Engine(tiny.model("llama"), memory=200_000), requests)
    cache = made[-1][0]
    assert sum(x.nbytes for x in [*cache.keys, *cache.values, *cache.tapped.values()]) <= 200_000
    with pytest.raises(HeadEntropyError, match="--memory"):
        run(Engine(tiny.model("llama"), memory=1000), requests)


def test_the_shared_prefix_is_fed_once_and_padding_never(monkeypatch):
    engine, prompts = Engine(tiny.model("llama"), limits=Limits(4, 64, 0)), tiny.prompts(9, 50)
    run(engine, [Request([5], 1)])
    steps = spy(monkeypatch, Step, "_arrange")
    captures = run(engine, [Request(p, 6) for p in prompts])
    own = sum(len(p) - 50 for p in prompts) + sum(len(c.response) - c.stopped for c in captures)
    assert sum(len(step.ids) for step, _ in steps) == 50 + own


def test_guessing_saves_steps_on_a_repeating_response_and_changes_nothing(monkeypatch, device):
    model = tiny.build("llama", initializer_range=0.02, tie_word_embeddings=True).to(device)
    request = Request(tiny.prompts(1)[0], 100)
    steps = spy(monkeypatch, Step, "_arrange")
    (capture,) = run(Engine(model, limits=Limits(4, 64, 16)), [request])
    assert len(steps) < 50
    assert capture.response == tiny.greedy(model, request.prompt, 100)
    assert_eager(model, request, capture)


@pytest.mark.parametrize("family", ["qwen3", "gemma4"])
def test_static_steps_repeat_their_kernels_and_never_wait_for_the_host(family, device, monkeypatch):
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, op, _, args=(), kwargs=None):
            calls.append((str(op), *(x.shape for x in args if isinstance(x, torch.Tensor))))
            return op(*args, **kwargs or {})

    def logged(**inputs):
        calls.clear()
        with Log():
            output = forward(**inputs)
        if (step := inputs["step"]).static:
            kernels.setdefault((len(step.ids), step.blocks[0].width), []).append(tuple(calls))
        return output

    model, calls, kernels = tiny.model(family, device), [], {}
    monkeypatch.setattr(graphs, "capturable", lambda *_: False)
    engine = Engine(model, limits=Limits(16, 4096, 0, static=True))
    forward, engine.model = engine.model, logged
    requests = [Request(p, 3 + 2 * n) for n, p in enumerate(tiny.prompts(11, shared=40))]
    assert_same(run(engine, requests), run(Engine(model, limits=Limits(1, 4096, 0)), requests))
    assert sum(map(len, kernels.values())) > 2 * len(kernels)
    assert all(len(set(steps)) == 1 for steps in kernels.values())
    names = {call[0] for steps in kernels.values() for call in steps[0]}
    assert not [n for n in names if re.search("_local_scalar|item|nonzero|lift_fresh", n)]


@NO_CUDA
@pytest.mark.parametrize("kernel", [True, False])
@pytest.mark.parametrize("family", ["qwen3", "gemma4", "gemma2_softcap", "gpt_oss_sinks"])
def test_cuda_graphs_give_the_results_of_the_cpu_for_every_default_tap(family, kernel, monkeypatch):
    if not kernel:
        monkeypatch.setattr(paged, "runs", lambda *_: False)
    monkeypatch.setattr(graphs, "KEPT", 2)
    replays = spy(monkeypatch, torch.cuda.CUDAGraph, "replay")
    requests = [Request(p, 10 + 9 * n) for n, p in enumerate(tiny.prompts(9, shared=40))]
    taps = [*TAPS, MASSES, DIAGONAL, SHANNON]
    engine = Engine(tiny.model(family, "cuda"))
    expected = run(Engine(tiny.model(family)), requests, taps)
    for ours, theirs in zip(run(engine, requests, taps), expected, strict=True):
        assert ours.response == theirs.response
        span = range(ours.prompt_length, ours.prompt_length + len(ours.response) - 2)
        for tap in taps if span else ():
            close(ours.rows(tap, span), theirs.rows(tap, span), 5e-4)
    assert engine.kernel == kernel
    assert replays or family == "gpt_oss_sinks"  # which may route to its experts on the host


@pytest.mark.parametrize("host_bytes", [0, 40_000, 1 << 30])
def test_default_columns_are_those_of_one_request_at_a_time(host_bytes, device, monkeypatch):
    def columns(engine, requests):
        for capture in run(engine, requests, rows.taps(features)):
            whole = range(capture.prompt_length, capture.first_row + len(capture.values[TRACE]))
            places.append({values.device.type for values in capture.values.values()})
            yield rows.pooled(features, capture, Spans(range(5, 9), whole, whole, whole, whole))

    features, places = select_features("default"), []
    ids = random.Random(0).choices(range(9, 90), k=150)
    pairs = zip(tiny.prompts(6, shared=10), [0, 1, 150, 7, 30, 7], strict=True)
    requests = [Request(p, 0, [*ids[:n], tiny.STOP], first_row=5) for p, n in pairs]
    alone = [row for r in requests for row in columns(Engine(tiny.model("qwen3")), [r])]
    monkeypatch.setattr(collecting, "HOST_BYTES", host_bytes)
    for ours, theirs in zip(
        columns(Engine(tiny.model("qwen3", device)), requests), alone, strict=True
    ):
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)
        assert all(values is None or values.base is None for values in ours.values())
    assert all(len(used) == 1 for used in places)
    assert places[-4] == {"cpu" if host_bytes > 40_000 else device}


@NO_CUDA
def test_a_model_that_waits_for_cuda_runs_without_graphs(monkeypatch):
    model, request = tiny.build("llama").cuda(), Request([5, 6, 7], 9)
    model.model.norm.register_forward_hook(lambda _, args, y: y if y.sum().item() else None)
    captured = spy(monkeypatch, graphs.Graphs, "_capture")
    assert_eager(model, request, *run(Engine(model), [request]))
    assert not captured


@NO_CUDA
def test_repeated_runs_hold_no_more_cuda_memory():
    engine, held = Engine(tiny.model("llama", "cuda")), []
    for _ in range(12):
        run(engine, [Request([5, 6, 7], 9)])
        held.append(torch.cuda.memory_reserved())
    assert held[-1] <= held[2]


@NO_CUDA
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "depth"), [(32, 8, 128), (7, 1, 64), (4, 4, 96), (8, 1, 512)]
)
def test_the_cuda_kernel_equals_float64_attention(heads, kv_heads, depth, dtype):
    torch.manual_seed(0)
    query, key, value = (torch.randn(333, n, depth) for n in (heads, kv_heads, kv_heads))
    query, key, value = (x.to("cuda", dtype) for x in (3 * query, key, value))
    sequence, cache = Running(0, Request([0] * 333, first_row=0), ()), Cache(11, 333, True)
    sequence.pages, sequence.rows = [*range(11, 0, -1)], [*range(333)]
    limits = Limits(1, 333, 0)
    step = Step([Piece(sequence, 0, 333)], cache, [TRACE], limits, 1, query.device)
    output = step.attend(query, key, value, depth**-0.5, None, None, None)
    step.recorder.store(step.blocks, ())
    key, value = (x.double().repeat_interleave(heads // kv_heads, 1) for x in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query.double(), key) * depth**-0.5
    weights = (scores + torch.full_like(scores, -torch.inf).triu(1)).softmax(-1)
    close(cache.tapped[TRACE][:, 0].double(), jacobian_trace(weights).T)
    expected = torch.einsum("hqk,khd->qhd", weights, value)
    close(output.double(), expected, 1e-4 if dtype == torch.float32 else 0.03)


@NO_CUDA
def test_only_norms_that_compute_the_same_are_fused_on_cuda():
    for family, fused in {"qwen3": True, "olmo2": True, "gemma2_softcap": False}.items():
        view = Engine(tiny.model(family, "cuda")).model
        assert isinstance(view.model.norm, torch.nn.RMSNorm) == fused


def test_no_square_map_is_formed_for_a_long_replay(device):
    shapes = []
    tap = AttentionTap(lambda weights, _: shapes.append(weights.shape) or weights[:, 0, :, 0])
    run(Engine(tiny.model("llama", device)), [Request([5] * 50, response=[7] * 900)], [tap])
    assert max(shape[2] for shape in shapes) <= 128


def test_received_attention_equals_the_column_sums(device):
    model, prompts = tiny.model("gemma4", device), tiny.prompts(3, shared=9, longest=200)
    engine = Engine(model, limits=Limits(3, 150, 16))
    captures = run(engine, [Request(p, 9, first_row=0) for p in prompts], [ReceivedTap()])
    for prompt, capture in zip(prompts, captures, strict=True):
        received = capture.values[ReceivedTap()]
        weights, _, _ = tiny.eager(model, (prompt + capture.response)[: len(received)])
        close(received, weights.sum(2).permute(2, 0, 1), 1e-4)


def test_stale_nan_in_the_cache_does_not_leak(monkeypatch, device):
    engine = Engine(tiny.model("llama", device))
    requests = [Request(p, 9) for p in tiny.prompts(4, shared=10)]
    expected = run(engine, requests)
    monkeypatch.setattr(
        "headentropy.engine.cache.empty", lambda like, *shape: like.new_full(shape, torch.nan)
    )
    assert_same(run(engine, requests), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_models_are_scored_in_float32(dtype, device):
    requests = [Request(p, response=[7, 8, 9] * 9) for p in tiny.prompts(4, shared=40)]
    exact = run(Engine(tiny.model("llama", device)), requests)
    half = run(Engine(tiny.build("llama").to(device, dtype)), requests)
    traces = torch.cat([capture.values[TRACE] for capture in half])
    assert traces.dtype == torch.float32
    assert len(traces.unique()) > 0.99 * traces.numel()
    assert (traces - torch.cat([capture.values[TRACE] for capture in exact])).abs().mean() < 0.01


@pytest.mark.parametrize("family", ["llama", "mistral"])
@pytest.mark.parametrize("tile", [1, 1 << 21])
def test_long_prompts_of_unequal_length_share_a_block_in_bfloat16(
    family, tile, monkeypatch, device
):
    monkeypatch.setattr(attention, "TILE_ROWS", 100)
    monkeypatch.setattr(attention, "TILE_SCORES", tile)
    prompts = tiny.prompts(6, shared=40, longest=400)
    requests, limits = (
        [Request(p, response=[7, 8, 9]) for p in prompts],
        Limits(6, 900, 0, 10**9, 10**9),
    )
    exact = run(Engine(tiny.model(family, device)), requests)
    half = copy.deepcopy(tiny.model(family, device)).bfloat16()
    for ours, theirs in zip(run(Engine(half, limits=limits), requests), exact, strict=True):
        assert (ours.values[TRACE] - theirs.values[TRACE]).abs().mean() < 0.01


def test_the_generation_config_gives_stops_and_suppressed_tokens_and_nothing_else(device):
    model, prompt = tiny.build("llama").to(device), tiny.prompts(1)[0]
    model.generation_config.suppress_tokens = tiny.greedy(model, prompt, 1)
    expected = tiny.greedy(model, prompt, 6)
    model.generation_config.update(
        eos_token_id=[1, expected[-1]], do_sample=True, temperature=5.0, repetition_penalty=9.0
    )
    (capture,) = run(Engine(model), [Request(prompt, 30)])
    assert capture.stopped
    assert capture.response == expected[: expected.index(expected[-1]) + 1]


def test_pad_and_stop_ids_inside_a_prompt_are_ordinary_tokens(device):
    model, request = tiny.model("llama", device), Request([tiny.STOP, 9, tiny.STOP], 5)
    assert_eager(model, request, *run(Engine(model), [request]))


def test_samples_follow_the_tempered_distribution(device):
    model = tiny.model("llama", device)
    requests = [Request([5, 6], 1, temperature=0.7, seed=seed) for seed in range(2000)]
    tokens = torch.tensor([capture.response[0] for capture in run(Engine(model), requests, [])])
    expected = (tiny.eager(model, [5, 6])[2][-1] / 0.7).softmax(-1).cpu()
    close(tokens.bincount(minlength=tiny.VOCABULARY) / 2000, expected, 0.03)


def test_the_callers_model_is_untouched_and_threads_give_the_serial_results(device):
    model = tiny.build("qwen3").to(device).train()
    before = repr(model), model.config.to_dict()
    engine = Engine(model)
    batches = [[Request(p, 9) for p in tiny.prompts(3, seed=seed)] for seed in range(4)]
    with ThreadPoolExecutor(2) as pool:
        for batch, captures in zip(
            batches, pool.map(lambda b: run(engine, b), batches), strict=True
        ):
            assert_same(captures, run(engine, batch))
    assert (repr(model), model.config.to_dict()) == before
    assert model.training and model.config._attn_implementation == "eager"


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("qwen3_5_text", {"num_hidden_layers": 4}, "Qwen3_5.*linear_attention"),
        ("bloom", {}, "Bloom.*AttentionInterface"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "Gemma3.*not causal"),
    ],
)
def test_a_model_that_cannot_be_scored_exactly_is_refused_by_name(kind, settings, reason):
    with pytest.raises(HeadEntropyError, match=reason):
        run(Engine(tiny.build(kind, **settings)), [Request([5], 1)])


def test_an_unknown_attention_keyword_is_refused():
    model = tiny.build("llama")
    model.model.layers[1].self_attn.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"position_bias": 1}), with_kwargs=True
    )
    with pytest.raises(HeadEntropyError, match="position_bias"):
        run(Engine(model), [Request([5], 1)])


def test_longrope_is_exact_up_to_its_original_length_and_refused_beyond():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    model = tiny.build("phi3", rope_parameters=rope, original_max_position_embeddings=40)
    request = Request([5, 6, 7] * 10, 10)
    assert_eager(model, request, *run(Engine(model), [request]))
    with pytest.raises(HeadEntropyError, match="context of 40"):
        run(Engine(model), [Request(request.prompt, 11)])


@pytest.mark.parametrize("request_", [Request([], 3), Request([tiny.VOCABULARY], 3)])
def test_impossible_ids_are_refused(request_):
    with pytest.raises(HeadEntropyError, match=r"one token|knows only"):
        run(Engine(tiny.model("llama")), [request_])


@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_the_trace_is_that_of_autograds_softmax_jacobian(scale, device):
    scores = scale * torch.randn(17, dtype=torch.float64, generator=torch.manual_seed(1)).to(device)
    jacobian = torch.autograd.functional.jacobian(lambda s: s.softmax(-1), scores)
    close(jacobian_trace(scores.softmax(-1)), jacobian.trace(), 1e-12)
