"""The short keys of the paper's models, and the name that a model has in paths."""

from pathlib import Path

PAPER = {  # smallest first
    "1.7B": "Qwen/Qwen3-1.7B",
    "8B_l": "meta-llama/Llama-3.1-8B-Instruct",
    "8B_q": "Qwen/Qwen3-8B",
    "12B": "google/gemma-4-12b-it",
    "32B": "Qwen/Qwen3-32B",
}
KEYS = PAPER | {"3B": "meta-llama/Llama-3.2-3B-Instruct"}
SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # open, and quick on any machine
CHECKPOINTS = [  # of the paper's training dynamics
    f"allenai/OLMo-2-0425-1B@{revision}"
    for revision in (
        "stage1-step480000-tokens1007B",
        "stage1-step1020000-tokens2140B",
        "stage1-step1840000-tokens3859B",
        "stage2-ingredient1-step23852-tokens51B",
        "stage2-ingredient2-step23852-tokens51B",
    )
]


def resolve(model: str) -> str:
    """A Hub id or a folder, from one of those or a key."""
    return KEYS.get(model, model)


def short_name(model: str) -> str:
    path = Path(resolve(model))
    name = path.resolve().name if path.name in ("", "..") else path.name
    return name if name[:1].isalnum() else f"_{name.lstrip('_')}"  # never a spreadsheet's formula
