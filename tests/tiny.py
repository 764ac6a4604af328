"""Tiny random models of the families that matter, and the slow, obvious way to run them."""

import copy
import functools

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY, STOP, WINDOW = 96, 2, 12
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,  # large enough for heads to differ in sharpness
    "pad_token_id": STOP,
    "bos_token_id": 1,
    "eos_token_id": STOP,
}
GEMMA4 = {
    "head_dim": 8,
    "global_head_dim": 16,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "sliding_window": WINDOW,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "final_logit_softcapping": 3.0,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 4,
    "initializer_range": 0.1,
}
FAMILIES = {
    "qwen3": ("qwen3", {"head_dim": 16}),
    "llama": ("llama", {}),
    "gemma4": ("gemma4_text", GEMMA4),
    "gemma4_shared_keys": ("gemma4_text", GEMMA4 | {"num_kv_shared_layers": 2}),
    "gemma2_softcap": (
        "gemma2",
        {"head_dim": 8, "sliding_window": WINDOW, "attn_logit_softcapping": 0.5},
    ),
    "gpt_oss_sinks": (
        "gpt_oss",
        {"head_dim": 8, "sliding_window": WINDOW, "num_local_experts": 2, "num_experts_per_tok": 1},
    ),
    "mistral": ("mistral", {"sliding_window": WINDOW}),
    "olmo2": ("olmo2", {"use_cache": False}),
    "gpt2": ("gpt2", {}),
}


def build(kind, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **copy.deepcopy(SHAPE | settings))
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


@functools.cache
def model(family, device="cpu"):
    kind, settings = FAMILIES[family]
    return build(kind, **settings).to(device)


def prompts(count, shared=0, longest=70, seed=0):
    rng = np.random.default_rng(seed)
    prefix = rng.integers(3, VOCABULARY, shared).tolist()
    lengths = rng.integers(1, longest, count)
    return [prefix + rng.integers(3, VOCABULARY, n).tolist() for n in lengths]


@torch.no_grad()
def eager(model, ids):
    """Attention [L, H, T, T], hidden states [L + 1, T, D] and log-probabilities [T, V]."""
    ids = torch.tensor([list(ids)], device=model.device)
    out = model(ids, output_attentions=True, output_hidden_states=True, use_cache=False)
    return torch.cat(out.attentions), torch.cat(out.hidden_states), out.logits[0].log_softmax(-1)


def greedy(model, prompt, budget):
    ids = torch.tensor([prompt], device=model.device)
    out = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=budget,
        do_sample=False,
        use_cache=True,
    )
    return out[0, len(prompt) :].tolist()


TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{% if not enable_thinking %}<think></think>{% endif %}"
)


def tokenizer(template=TEMPLATE):
    """A token a byte, so that most characters beyond ASCII span several. It adds a BOS."""
    special = ["<|im_start|>", "<s>", "<|im_end|>"]
    tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.add_special_tokens(special)
    backend.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=template
    )


def save(folder, **settings):
    """A model with its tokenizer. It babbles, and stops after about ten tokens."""
    words = tokenizer()
    llama = build("llama", vocab_size=len(words), **settings)
    llama.generation_config.eos_token_id = [STOP, *range(230, 256)]
    llama.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)
