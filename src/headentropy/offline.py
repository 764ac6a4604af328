"""What `headentropy prefetch` leaves beside the Hub's cache, for nodes without a network."""

import json
from pathlib import Path

from headentropy.disk import write_text
from headentropy.records import HeadEntropyError

FILES = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]


def asset(*parts: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "headentropy", *parts)


def fetch_model(source: str, revision: str | None = None) -> None:
    """Download a model's files, and note their names."""
    from huggingface_hub import snapshot_download

    def download(patterns: list[str]) -> Path:
        return Path(
            snapshot_download(
                source, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]
            )
        )

    try:
        if not any((folder := download(FILES)).glob("*.safetensors")):
            download(["pytorch_model*.bin"])
    except Exception as error:  # the Hub's clients share no base class
        raise HeadEntropyError(f"cannot download {source}: {str(error).strip():.300}") from error
    names = sorted(path.name for path in folder.iterdir())
    write_text(_receipt(source, folder.name), json.dumps(names))


def check_model(source: str, folder: Path) -> None:
    """Name a prefetched file that has gone. Without its chat template, a model would still run."""
    from huggingface_hub import is_offline_mode

    receipt = _receipt(source, folder.name)
    for name in json.loads(receipt.read_bytes()) if is_offline_mode() and receipt.exists() else ():
        if not (folder / name).exists():
            raise HeadEntropyError(f"{folder / name} is missing. {advice(source)}")


def advice(what: str) -> str:
    return f"Run `headentropy prefetch {what}` where the Hub can be reached"


def _receipt(source: str, commit: str) -> Path:
    return asset("models", source, f"{commit}.json")
