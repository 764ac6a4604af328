"""The other ways to get answers and attention features. Each imports only its own library.

A peer is made from the settings, and is then a function from questions to response ids. A question
has its `prompt` ids, its `text` as the template renders it, and our `response` to it.
"""

import os


def _transformers(settings, **more):
    import torch
    from transformers import AutoModelForCausalLM

    dtype = getattr(torch, settings["dtype"])
    model = AutoModelForCausalLM.from_pretrained(settings["model"], dtype=dtype, **more)
    return model.to(settings["device"])


def generate_batch(model, prompts, budget, stops):
    import torch

    width = max(map(len, prompts))
    ids, mask = (
        torch.tensor([[0] * (width - len(row)) + row for row in rows], device=model.device)
        for rows in (prompts, [[1] * len(prompt) for prompt in prompts])
    )
    out = model.generate(
        ids,
        attention_mask=mask,
        max_new_tokens=budget,
        do_sample=False,
        repetition_penalty=1.0,
        use_cache=True,
        eos_token_id=stops,
        pad_token_id=0,
    )
    for row in out[:, width:].tolist():
        yield row[: next((n + 1 for n, token in enumerate(row) if token in stops), None)]


def generate(settings, batch):
    """transformers' `generate`, on batches of prompts of like length."""
    model, size = _transformers(settings), int(batch)

    def run(questions):
        order = sorted(range(len(questions)), key=lambda n: len(questions[n]["prompt"]))
        responses = []
        for start in range(0, len(order), size):
            prompts = [questions[n]["prompt"] for n in order[start : start + size]]
            responses += generate_batch(model, prompts, settings["budget"], settings["stops"])
        return [response for _, response in sorted(zip(order, responses, strict=True))]

    return run


def eager(settings):
    """The paper's second pass. It gives the trace of responses that exist already."""
    import torch

    model = _transformers(settings, attn_implementation="eager").base_model

    @torch.inference_mode()
    def run(questions):
        for question in questions:
            ids = torch.tensor([question["prompt"] + question["response"]], device=model.device)
            for weights in model(ids, output_attentions=True, use_cache=False).attentions:
                rows = weights[0, :, len(question["prompt"]) :].float()
                (1 - rows.square().sum(-1)).mean(-1).cpu()
        return [question["response"] for question in questions]

    return run


def vllm(settings):
    """With its defaults: compilation, prefix caching and chunked prefill are on."""
    os.environ.update(VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1")
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "6")
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", f"0-{os.cpu_count() - 1}")
    from vllm import LLM, SamplingParams

    engine = LLM(settings["model"], dtype=settings["dtype"], max_model_len=settings["longest"])
    greedy = SamplingParams(
        temperature=0, max_tokens=settings["budget"], stop_token_ids=settings["stops"]
    )

    def run(questions):
        prompts = [{"prompt_token_ids": question["prompt"]} for question in questions]
        results = engine.generate(prompts, greedy, use_tqdm=False)
        return [list(result.outputs[0].token_ids) for result in results]

    return run


def polygraph_rauq(settings):
    """A function from a rendered prompt to lm-polygraph's response ids and RAUQ uncertainty."""
    from lm_polygraph import WhiteboxModel, estimate_uncertainty
    from lm_polygraph.estimators import RAUQ
    from lm_polygraph.utils.generation_parameters import GenerationParameters
    from transformers import AutoTokenizer

    model = WhiteboxModel(
        _transformers(settings, attn_implementation="eager"),
        AutoTokenizer.from_pretrained(settings["model"]),
        settings["model"],
        generation_parameters=GenerationParameters(max_new_tokens=settings["budget"]),
    )

    def run(text):
        result = estimate_uncertainty(model, RAUQ(instruct=True), text)
        return list(map(int, result.generation_tokens)), float(result.uncertainty)

    return run


def polygraph(settings):
    rauq = polygraph_rauq(settings)
    return lambda questions: [rauq(question["text"])[0] for question in questions]
