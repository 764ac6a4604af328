"""Every feature and method that `features.py`, `models/` and `baselines/` declare."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from headentropy import features, plugins
from headentropy.methods import Extra, Feature, Method
from headentropy.records import HeadEntropyError


def _declared(name: str) -> list[Any]:
    modules = [
        features,
        *plugins.modules("headentropy.models"),
        *plugins.modules("headentropy.baselines"),
    ]
    return [item for module in modules for item in getattr(module, name, ())]


def all_methods() -> list[Method]:
    return _declared("METHODS")


def features_for(columns: Iterable[str]) -> list[Feature]:
    """Just enough of the features to give these columns."""
    wanted = set(columns)
    return [
        replace(feature, columns={c: pool for c, pool in feature.columns.items() if c in wanted})
        for feature in _declared("FEATURES")
        if isinstance(feature, Feature) and wanted & feature.columns.keys()
    ]


def select_features(names: str) -> list[Feature | Extra]:
    """From a value of `--features`."""
    known: dict[str, Feature | Extra] = {feature.name: feature for feature in _declared("FEATURES")}
    asked = {name.strip() for name in names.split(",")} - {"none"}
    if unknown := asked - {"default", *known}:
        choices = ", ".join(["none", "default", *known])
        raise HeadEntropyError(f"unknown feature {min(unknown)!r}; choose from {choices}")
    return [f for name, f in known.items() if name in asked or (f.default and "default" in asked)]
