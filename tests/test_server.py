"""`--backend vllm`, against a stand-in on loopback that generates with transformers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tiny
from stored import assert_same_runs, named
from transformers import AutoModelForCausalLM

from headentropy import store
from headentropy.engine import loading, server


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [self.server.card]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.bodies.append(body)
            fault = self.server.fault(len(self.server.bodies))
            ids = fault or tiny.greedy(self.server.model, body["prompt"], body["max_tokens"])
        if fault == "hang":
            self.server.over.wait()
        elif fault != "drop":
            self.send(*fault or (200, {"choices": [{"token_ids": ids}]}))

    def send(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def vllm(babbler, monkeypatch):
    monkeypatch.setattr(server, "RETRIES", server.RETRIES.new(backoff_factor=0))
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stand_in:
        stand_in.model = AutoModelForCausalLM.from_pretrained(babbler)
        stand_in.card = {"id": "alias", "root": babbler, "max_model_len": 2048}
        stand_in.lock, stand_in.over = threading.Lock(), threading.Event()
        stand_in.bodies, stand_in.fault = [], lambda _: None
        stand_in.flags = f"--backend vllm --server http://127.0.0.1:{stand_in.server_port}"
        threading.Thread(target=stand_in.serve_forever, args=[0.01]).start()
        yield stand_in
        stand_in.over.set()
        stand_in.shutdown()


def test_the_servers_run_equals_the_engines(generate, vllm):
    assert generate(vllm.flags) == generate("--name local") == 0
    assert_same_runs(named("babbler"), named("local"))
    sent = {(b["model"], b["temperature"], b["repetition_penalty"]) for b in vllm.bodies}
    assert sent == {("alias", 0, 1)} and len(vllm.bodies) == 6


def test_the_two_stages_can_run_one_after_the_other(generate, vllm, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(loading.Checkpoint, "load")
        assert generate(f"{vllm.flags} --features none") == 0
    assert generate() == generate("--name local") == 0
    assert_same_runs(named("babbler"), named("local"))
    assert named("babbler").manifest["weights"] == named("local").manifest["weights"]


def test_a_passing_fault_is_retried(generate, vllm):
    vllm.fault = {1: (503, "busy"), 2: "drop"}.get
    assert generate(vllm.flags) == 0 and len(named("babbler")) == 6


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("drop", "no answer from"),
        ("hang", "timed out"),
        ((500, "engine dead"), "answered 500: b'\"engine dead"),
        ((401, ""), "set VLLM_API_KEY"),
        ((200, {"choices": [{"text": "Paris"}]}), "does not answer like a vLLM"),
        ((200, {"choices": [{"token_ids": [7]}]}), "ended an answer after 1 of 12"),
    ],
)
def test_a_server_that_fails_is_named_and_the_run_resumes(generate, vllm, capsys, fault, cause):
    assert generate(f"{vllm.flags} --limit 2") == 0
    vllm.fault = lambda _: fault
    assert generate(f"{vllm.flags} --limit 3 --timeout {0.1 if fault == 'hang' else 60}") == 1
    assert cause in capsys.readouterr().err and len(vllm.bodies) <= 2 + 5
    vllm.fault = lambda _: None
    assert generate(vllm.flags) == 0 and len(named("babbler")) == 6


def test_what_arrived_before_the_server_went_away_is_kept(generate, vllm):
    vllm.fault = lambda count: "drop" if count > 3 else None
    assert generate(vllm.flags) == 1 and len(named("babbler")) == 3


@pytest.mark.parametrize(
    ("card", "cause"),
    [({"root": "other/model"}, "holds other/model"), ({"max_model_len": 50}, "--max-model-len")],
)
def test_another_model_or_a_short_context_is_refused(generate, vllm, capsys, card, cause):
    vllm.card |= card
    assert generate(vllm.flags) == 1
    assert cause in capsys.readouterr().err and not vllm.bodies and not store.find_runs()


@pytest.mark.parametrize("first", ["trace", "none"])
def test_other_weights_under_the_same_name_are_noticed(generate, vllm, capsys, first):
    vllm.model.lm_head.weight.data.neg_()
    assert generate(f"{vllm.flags} --features {first}") or generate("--features trace")
    assert "the server's weights are not those" in capsys.readouterr().err
