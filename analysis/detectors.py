"""A detector from stored runs, without the model."""

from collections.abc import Sequence
from pathlib import Path

from headentropy import rows, store
from headentropy.catalogue import features_for
from headentropy.columns import Joined
from headentropy.model_names import short_name
from headentropy.models import calibration, fused_probe, signals
from headentropy.models.detector import Conditions, Detector
from headentropy.records import HeadEntropyError
from headentropy.tasks import all_tasks
from headentropy.tasks.own import OWN


def calibrate_runs(
    folders: Sequence[Path], max_error: float, level: float, model: str | None = None
) -> Detector:
    """From every run in or below the `folders`. With `model`, from that model's alone."""
    found = {path.resolve().parent for folder in folders for path in folder.rglob(store.MANIFEST)}
    runs = [store.Run(folder) for folder in sorted(found)]
    if model:
        runs = [r for r in runs if short_name(model) in (r.model, short_name(r.manifest["source"]))]
    if not runs:
        raise HeadEntropyError(f"no run{f' of {model}' * bool(model)} in {folders[0]}")
    conditions = _conditions(runs[0])
    for run in runs[1:]:
        if _conditions(run) != conditions:
            raise HeadEntropyError(
                f"{run.folder} and {runs[0].folder} differ in model or prompt, and a detector "
                "holds for one of each"
            )
    table = Joined(runs)
    sound = rows.sound(table)
    source = runs[0].manifest["source"]
    correct = table.array("correct")
    return calibration.calibrate(table, correct, sound, source, conditions, max_error, level)


def _conditions(run: store.Run) -> Conditions:
    """Refuses a run that cannot give a detector for `Scorer`."""
    if len(run) < run.manifest["rows"]:
        raise HeadEntropyError(f"{run.folder} is incomplete: generate again to finish it")
    if run.settings["temperature"]:
        raise HeadEntropyError(f"{run.folder} was sampled, and a detector is for greedy answers")
    if lacking := set(signals.columns(fused_probe.SIGNALS)) - run.columns.keys():
        names = ",".join(feature.name for feature in features_for(lacking))
        raise HeadEntropyError(f"{run.folder} lacks features: generate with --features {names}")
    task, settings = all_tasks().get(run.dataset, OWN), run.settings
    return Conditions(
        weights=run.manifest["weights"],
        system=settings["prompt"],
        thinking=settings["thinking"],
        template=settings["template"],
        label=task.label,
        maths=task.maths,
        max_new_tokens=settings["max_new_tokens"],
    )
