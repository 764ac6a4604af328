"""Finds a model, checks that it can run here before its weights are downloaded, and loads it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, is_offline_mode
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
)

from headentropy import offline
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
    folder: Path  # the model's own, or its place in the Hub's cache

    @cached_property
    def generation(self) -> GenerationConfig:
        try:
            return GenerationConfig.from_pretrained(self.source, revision=self._commit)
        except OSError:
            return GenerationConfig.from_model_config(self.config)

    @property
    def _commit(self) -> Any:
        return None if self.local else self.revision

    def load(self, device: torch.device, dtype: str | None = None) -> PreTrainedModel:
        """On the device or, where it does not fit one GPU, spread over all that are visible."""
        self._check_files()
        dtype = dtype or devices.default_dtype(device)
        placement = self._placement(device, dtype)
        try:
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self.source,
                revision=self._commit,
                dtype=getattr(torch, dtype),
                output_loading_info=True,
                **placement,
            )
        except (OSError, SafetensorError) as error:
            raise HeadEntropyError(f"cannot load the weights of {self.source}: {error}") from error
        model: PreTrainedModel = loaded[0]
        if missing := sorted(loaded[1]["missing_keys"]):
            raise HeadEntropyError(
                f"{self.source} lacks {len(missing)} weights, such as {missing[0]}"
            )
        return model if placement else model.to(device)

    def _check_files(self) -> None:
        """Name a file of the weights that is not here and cannot be downloaded."""
        if not (self.local or is_offline_mode()) or any(self.folder.glob("pytorch_model*")):
            return
        names, index = ["model.safetensors"], self.folder / "model.safetensors.index.json"
        if index.exists() and not (self.folder / names[0]).exists():
            names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        for path in (self.folder / name for name in names):
            if not path.exists():
                advice = "" if self.local else f". {offline.advice(self.source)}"
                raise HeadEntropyError(f"{path} is missing{advice}")

    def _placement(self, device: torch.device, dtype: str) -> dict[str, Any]:
        try:
            with torch.device("meta"):
                skeleton = AutoModelForCausalLM.from_config(self.config)
        except ValueError as error:
            raise HeadEntropyError(f"{self.source} is not a causal language model") from error
        with refusing(self.source):
            check_architecture(skeleton)
        needed = HEADROOM * skeleton.num_parameters() * getattr(torch, dtype).itemsize
        if needed <= (free := devices.free_memory(device)):
            return {}
        if needed <= (free := sum((each := devices.spread(device)).values()) or free):
            return {"device_map": "balanced_low_0", "max_memory": each}  # GPU 0 holds the cache
        half = ", or pass --dtype bfloat16" if dtype == "float32" and needed / 2 < free else ""
        raise HeadEntropyError(
            f"{self.source} is too large: it needs {needed / 1e9:.0f} GB in {dtype}, and "
            f"{device} has {free / 1e9:.0f} GB free. Run a smaller model, such as 1.7B or "
            f"{SMALL}{half}"
        )


def find(model: str, revision: str | None = None) -> Checkpoint:
    """Downloads the configuration and the tokenizer, and no weights."""
    source = resolve(model)
    local = (folder := Path(source)).is_dir()
    try:
        if not local:  # the Hub's cache keeps a file under its commit
            folder = Path(hf_hub_download(source, "config.json", revision=revision)).parent
            revision = folder.name
            offline.check_model(source, folder)
        config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=False
        )
    except HeadEntropyError:
        raise
    except GatedRepoError as error:
        raise HeadEntropyError(
            f"{source} is gated. Accept its licence at https://huggingface.co/{source} and run "
            f"`hf auth login`, or run an open model, such as 1.7B or {SMALL}"
        ) from error
    except Exception as error:  # the Hub's clients share no base class
        if is_offline_mode() and not local:
            lacking = "tokenizer.json" if folder.is_dir() else "config.json"
            raise HeadEntropyError(
                f"the cache has no usable {lacking} of {source}. {offline.advice(source)}"
            ) from error
        cause = str(error).strip().partition("\n")[0]
        raise HeadEntropyError(
            f"{source} is missing or cannot be opened ({cause:.200}). Give a key from "
            f"`./eval.sh --list`, a model's folder, or a Hub id such as {SMALL}"
        ) from error
    revision = _fingerprint(folder) if local else folder.name
    return Checkpoint(source, local, revision, config, tokenizer, folder)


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
