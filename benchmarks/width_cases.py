"""What `width.py` times: each case is one thing that a user does, through the command or the Python API."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.csv
from installations import Installation, output_of
from made_up import Table

Front = Literal["command", "api"]
FRONTS: tuple[Front, ...] = ("command", "api")


class Setting(NamedTuple):
    """Where one installation runs a case."""

    installation: Installation
    front: Front
    rows: Path
    test_rows: Path
    folder: Path
    """Holds what the case writes. It lasts through the case's runs."""
    profile: Path | None

    @property
    def model(self) -> Path:
        return self.folder / "model.safetensors"

    def command(self, *arguments: str | Path) -> list[str | Path]:
        profile = ["--profile", self.profile] if self.profile else []
        return self.installation.command(*profile, *arguments)

    def api_call(self, action: str, **settings: object) -> list[str | Path]:
        return self.installation.api_call(action, profile=self.profile, **settings)


class Trial(NamedTuple):
    """A command line to time, and how to score what it left behind."""

    command: list[str | Path]
    quality: Callable[[], float] | None = None


@dataclass(frozen=True)
class Case:
    """One thing to time on one table."""

    prepare: Callable[["Case", Setting], Trial]
    table: Table
    options: dict[str, object] = field(default_factory=dict)
    """Keywords of the Python API. Everything else is left at its default."""
    on_cluster: bool = False
    """Whether it runs over RabbitMQ, and not on the embedded default."""
    fronts: tuple[Front, ...] = FRONTS
    needs: str | None = None
    """An option of `warifu train` that an earlier release may lack."""


def _flags(options: dict[str, object]) -> list[str]:
    """Return keywords as the command's options."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value:
            flags += [flag, str(value)]
    return flags


def start_up(case: Case, setting: Setting) -> Trial:
    """Start, and do nothing."""
    if setting.front == "command":
        return Trial(setting.command("--help"))
    return Trial([setting.installation.python, "-P", "-c", "import warifu.client"])


def train(case: Case, setting: Setting) -> Trial:
    """Train on a file, and save the model."""
    options = {"target": case.table.target, "out": setting.model} | case.options

    def quality() -> float:
        return case.table.quality(setting.installation.predictions(setting.model, setting.test_rows, setting.profile))

    if setting.front == "command":
        return Trial(setting.command("train", setting.rows, *_flags(options)), quality)
    return Trial(setting.api_call("train", data=setting.rows, **options), quality)


def predict(case: Case, setting: Setting) -> Trial:
    """Predict for every row of the table, with a model that was trained beforehand on the test rows."""
    if not setting.model.exists():
        training = {"target": case.table.target, "out": setting.model} | case.options
        output_of(setting.api_call("train", data=setting.test_rows, **training))
    if setting.front == "api":
        array = setting.folder / "predicted.npy"
        call = setting.api_call("predict", model=setting.model, data=setting.rows, out=array)
        return Trial(call, lambda: case.table.quality(np.load(array).astype(float), test=False))
    text = setting.folder / "predicted.csv"
    command = setting.command("predict", setting.model, setting.rows, "--out", text)
    return Trial(command, lambda: case.table.quality(pyarrow.csv.read_csv(text)["prediction"].to_numpy(), test=False))


def predict_json(case: Case, setting: Setting) -> Trial:
    """Predict likewise, and print JSON."""
    predict(case, setting)
    return Trial(setting.command("predict", setting.model, setting.rows, "--json"))


def upload(case: Case, setting: Setting) -> Trial:
    """Add the table to a cluster as a secret table."""
    name = f"admin/table-{secrets.token_hex(4)}"
    if setting.front == "api":
        return Trial(setting.api_call("add", data=setting.rows, name=name))
    return Trial(setting.command("data", "add", setting.rows, "--as", name, "--secret"))


_CLASSES = Table("classes", 200, 8, curved=True)
_CLUSTERS = Table("clusters", 200, 8, groups=4)
_PRIVATE_CLASSES = replace(_CLASSES, rows=500)
_LONG = replace(_CLASSES, rows=100_000)
_KEPT = {"keep_shared": True, "steps": 20}

_SMALL = {
    "network": Case(train, _CLASSES),
    "logistic": Case(train, _CLASSES, {"learner": "linear"}),
    "least-squares": Case(train, Table("number", 200, 8), {"learner": "linear"}),
    "fuzzy": Case(train, Table("number", 200, 2, curved=True), {"learner": "fuzzy"}),
    "kmeans": Case(train, _CLUSTERS, {"learner": "kmeans", "clusters": 4}),
    "neural-gas": Case(train, _CLUSTERS, {"learner": "neural-gas", "clusters": 4}),
    "private-network": Case(train, _PRIVATE_CLASSES, {"epsilon": 3}, needs="--epsilon"),
    "private-logistic": Case(train, _PRIVATE_CLASSES, {"learner": "linear", "epsilon": 3}, needs="--epsilon"),
    "private-kmeans": Case(
        train, replace(_CLUSTERS, rows=500), {"learner": "kmeans", "clusters": 4, "epsilon": 3}, needs="--epsilon"
    ),
    "kept-model": Case(predict, replace(_CLASSES, rows=2000), _KEPT, on_cluster=True),
    "upload": Case(upload, Table("classes", 10_000, 30), on_cluster=True),
    "predict": Case(predict, _LONG, {"protocol": "plain"}),
    "predict-json": Case(predict_json, _LONG, {"protocol": "plain"}, fronts=("command",)),
}


def _with_larger(case: Case) -> list[Case]:
    return [case, replace(case, table=replace(case.table, rows=10 * case.table.rows))]


def _heavy(table: Table, **options: object) -> list[Case]:
    return [Case(train, table, options, fronts=("command",))]


USUAL = {"start-up": [Case(start_up, _CLASSES)]} | {name: _with_larger(case) for name, case in _SMALL.items()}
HEAVY = {
    "kmeans-8": _heavy(Table("clusters", 2000, 8, groups=8), learner="kmeans", clusters=8),
    "kmeans-64": _heavy(Table("clusters", 20_000, 8, groups=64), learner="kmeans", clusters=64),
    "neural-gas-8": _heavy(Table("clusters", 20_000, 8, groups=8), learner="neural-gas", clusters=8),
    "logistic-wide": _heavy(Table("classes", 300, 999), learner="linear"),
    "network-5": _heavy(Table("classes", 4000, 10, groups=5, curved=True)),
}
"""The jobs on shares that cost version 0.1.0 most."""
CASES = USUAL | HEAVY
GROUPS = {"usual": list(USUAL), "heavy": list(HEAVY)}
