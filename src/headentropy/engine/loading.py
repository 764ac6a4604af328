"""Finds a model, checks that it can run here before its weights are downloaded, and loads it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
)

from headentropy.engine import devices
from headentropy.engine.adapt import check_architecture
from headentropy.engine.core import refusing
from headentropy.model_names import SMALL, resolve
from headentropy.records import HeadEntropyError

HEADROOM = 1.1  # of the weights' size, for a first cache and activations


@dataclass(frozen=True)
class Checkpoint:
    """All that is known of a model without its weights."""

    source: str  # a Hub id or a folder
    local: bool
    revision: str  # the Hub's commit, or a fingerprint of the folder
    config: PreTrainedConfig
    tokenizer: Any

    def load(self, device: torch.device, dtype: str) -> PreTrainedModel:
        self._check(device, dtype)
        try:
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self.source,
                revision=None if self.local else self.revision,
                dtype=getattr(torch, dtype),
                output_loading_info=True,
            )
        except OSError as error:
            raise HeadEntropyError(f"cannot load the weights of {self.source}: {error}") from error
        model: PreTrainedModel = loaded[0]
        if missing := sorted(loaded[1]["missing_keys"]):
            raise HeadEntropyError(
                f"{self.source} lacks {len(missing)} weights, such as {missing[0]}"
            )
        return model.to(device)

    def _check(self, device: torch.device, dtype: str) -> None:
        try:
            with torch.device("meta"):
                skeleton = AutoModelForCausalLM.from_config(self.config)
        except ValueError as error:
            raise HeadEntropyError(f"{self.source} is not a causal language model") from error
        with refusing(self.source):
            check_architecture(skeleton)
        needed = HEADROOM * skeleton.num_parameters() * getattr(torch, dtype).itemsize
        if needed > (free := devices.free_memory(device)):
            half = ", or pass --dtype bfloat16" if dtype == "float32" and needed / 2 < free else ""
            raise HeadEntropyError(
                f"{self.source} is too large: it needs {needed / 1e9:.0f} GB in {dtype}, and "
                f"{device} has {free / 1e9:.0f} GB free. Run a smaller model, such as 1.7B or "
                f"{SMALL}{half}"
            )


def find(model: str, revision: str | None = None) -> Checkpoint:
    """Downloads the configuration and the tokenizer, and no weights."""
    source = resolve(model)
    local = Path(source).is_dir()
    try:
        if not local:  # the Hub's cache keeps a file under its commit
            revision = Path(hf_hub_download(source, "config.json", revision=revision)).parent.name
        config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=False
        )
    except GatedRepoError as error:
        raise HeadEntropyError(
            f"{source} is gated. Accept its licence at https://huggingface.co/{source} and run "
            f"`hf auth login`, or run an open model, such as 1.7B or {SMALL}"
        ) from error
    except Exception as error:  # the Hub's clients share no base class
        cause = str(error).strip().partition("\n")[0]
        raise HeadEntropyError(
            f"{source} is missing or cannot be opened ({cause:.200}). Give a key from "
            f"`./eval.sh --list`, a model's folder, or a Hub id such as {SMALL}"
        ) from error
    return Checkpoint(
        source, local, _fingerprint(Path(source)) if local else str(revision), config, tokenizer
    )


def _fingerprint(folder: Path) -> str:
    """Reads a thousand samples of each large file: enough to tell checkpoints apart, at once."""
    digest = hashlib.sha256()
    for pattern in (
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "*model*.safetensors",
        "*model*.bin",
    ):
        for path in sorted(folder.glob(pattern)):
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(size // 1000, 4096)):
                    file.seek(offset)
                    digest.update(file.read(4096))
    return digest.hexdigest()[:16]
