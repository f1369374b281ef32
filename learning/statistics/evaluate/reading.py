"""Reads what the servers released of an exact evaluation."""

import math
from collections.abc import Mapping

import numpy as np

from ....schemas.errors import NotPermittedError
from ....schemas.wording import phrase
from ....sharing import precise
from ...privacy.disclosure import MIN_GROUP_ROWS
from ..language.columns import Factor
from ..results import NORMAL_QUANTILE, Basis
from .options import ModelColumn, ModelFacts
from .performance import Bin, Evaluation, Performance, is_flipped, rate_interval

SQUARE_SHIFT = 12
"""The sums of numbers and their squares are released over 2 to this, so that they fit."""


def read_exact(
    model: ModelFacts, groups: Factor | None, released: Mapping[str, np.ndarray], basis: Basis
) -> Evaluation:
    labels = groups.levels if groups else ()
    sizes = [basis.rows or 0, *(round(size) for size in released["sizes"][: len(labels)])]
    is_shown = released["is_shown"].reshape(len(released["is_shown"]), -1).max(1) > 0.5
    if not is_shown[-1] and len(model.target.categories) == 2:
        cause = f"A class has 1 to {MIN_GROUP_ROWS - 1} rows, which any figure could describe."
        raise NotPermittedError(cause, remedy=phrase("Add tables, or widen {where}."))
    slots = []
    # The overall figures were released last.
    for slot, (label, size) in enumerate(zip((None, *labels), sizes, strict=True), -1):
        if size <= 0 or not is_shown[slot]:
            slots.append(Performance(label, None if size < 0 else size, {}, is_withheld=size != 0))
        elif model.target.categories:
            slots.append(_of_classes(model, label, size, released, slot))
        else:
            sums = np.ldexp(np.asarray(precise.from_limbs(released["limbs"][:, slot])), SQUARE_SHIFT)
            slots.append(Performance(label, size, _of_number(model.target, *(sums / size).tolist())))
    return Evaluation(basis, model, groups.name if groups else None, slots)


def _of_number(target: ModelColumn, error: float, mean: float, squared_error: float, square: float) -> dict[str, float]:
    variance = square - mean**2
    figures = {
        "rmse": target.unit * math.sqrt(max(squared_error, 0)),
        "mean_predicted": target.origin + target.unit * (mean + error),
        "mean_observed": target.origin + target.unit * mean,
    }
    # Rounding leaves a constant target about this much.
    return figures | ({"r2": 1 - squared_error / variance} if variance > 2.0**-18 else {})


def _of_classes(
    model: ModelFacts, label: str | None, size: int, released: Mapping[str, np.ndarray], slot: int
) -> Performance:
    wrong, squared, chance = released["losses"][slot].tolist()
    has_hits = bool(released["is_shown"][slot, 0] > 0.5)
    has_two = len(model.target.categories) == 2
    figures = {"accuracy": 1 - round(wrong) / size, "brier": squared / size * (1 if has_two else 2)} if has_hits else {}
    if not has_two:
        return Performance(label, size, figures | {"mean_confidence": chance / size})

    running = released["bins"][slot][:, released["ends"][slot] > 0.5]
    others, events, risks = np.diff(running, prepend=0)
    others, events = others.round(), events.round()
    auc, *deviations = released["concordance"][slot].tolist()
    counts = np.array([others.sum(), events.sum()])
    if is_flipped(model):
        others, events, risks = events[::-1], others[::-1], (others + events - risks)[::-1]
    figures |= {"events": int(events.sum()), "mean_predicted": float(risks.sum() / size)}
    figures["mean_observed"] = float(events.sum() / size)
    intervals = {}
    if counts.min() > 0:
        figures["auc"] = min(max(auc, 0), 1)
    if counts.min() > 1:
        margin = NORMAL_QUANTILE * math.sqrt((np.square(deviations) / counts).sum())
        intervals["auc"] = max(auc - margin, 0), min(auc + margin, 1)
    bins = [
        Bin(int(rows), int(hits), risk / rows, hits / rows, *rate_interval(hits / rows, rows))
        for rows, hits, risk in zip((others + events).tolist(), events.tolist(), risks.tolist(), strict=True)
        if rows
    ]
    return Performance(label, size, figures, intervals, bins, is_withheld=not has_hits)
