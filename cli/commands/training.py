"""The commands `train` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...learning.learners.options import TABLE, TESTING
from ...learning.privacy.options import Privacy
from ...learning.programs.train import Train
from ...schemas.errors import InputError
from ...tables.linking.options import Joining
from ..display import progress_bar, say, show, show_json, show_table
from ..options import Json, ModelOut, Plot, cluster_beside, option, profile_of, with_reading
from ..signatures import with_options
from ..tuning import tuned_for_tables
from .analyses import (
    AllowRare,
    Categorical,
    Detach,
    Ignore,
    Tables,
    Workers,
    announce,
    check_detach,
    joined_files,
    protocol_option,
)

if TYPE_CHECKING:
    from ...client import Model


def _lasting_embedded_profile(model: Path | None, workers: int | None) -> Path:
    """Return the profile of parties that live in a folder beside the model's file, so that their shares last."""
    from ...client.api import DEFAULT_WORKERS
    from ...local.setup import init_cluster
    from ...schemas.cluster import ADMIN, EMBEDDED

    if not model:
        raise InputError("--keep-shared needs --out, for the file that names the shared model.")
    directory = cluster_beside(model)
    if workers or not directory.exists():
        init_cluster(directory, workers or DEFAULT_WORKERS, 1, EMBEDDED)
    say(f"The workers' shares stay in {directory}. Keep it beside the model.")
    return directory / ADMIN


@with_options({**Train.declared_options(), **Joining.model_fields, **Privacy.model_fields})
@with_reading
@tuned_for_tables()
def train(
    context: typer.Context,
    data: Tables,
    *,
    target: Annotated[str | None, option(TABLE, "COLUMN", "The column to predict.")] = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    allow_rare: AllowRare = None,
    reading: dict[str, Any],
    options: dict[str, Any],
    test: Annotated[str | None, option(TESTING, "DATA", "Score the model on this file or stored table.")] = None,
    protocol: Annotated[str, protocol_option("secure (default), plain floats, or the papers' leaky sdcd.")] = "secure",
    workers: Workers = None,
    detach: Detach = False,
    out: ModelOut = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train a model on tables that no server can read. Several are pooled."""
    from ...client import connect
    from ...tables.files import check_outputs
    from ..outcome import collect

    profile = profile_of(context)
    check_detach(detach, profile, protocol)
    if detach and (out or plot or test):
        raise InputError("With --detach, leave out --out, --plot and --test, and use `warifu job wait` later.")
    check_outputs([out, plot], *map(Path, filter(None, [*data, *joined_files(options), test])))
    if test and "folds" in options:
        raise InputError("Give --test or --folds, not both.")
    if "keep_shared" in options and not profile and protocol == "secure":
        client = connect(_lasting_embedded_profile(out, workers))
    else:
        client = connect(profile, workers=workers)
    with client:
        job = client.train(
            data,
            target,
            protocol=protocol,
            ignore=ignore or (),
            categorical=categorical or (),
            allow_rare=allow_rare or (),
            test=test,
            warn=say,
            **reading,
            **options,
        )
        announce(job, profile, detach, as_json)
        if detach:
            return
        collect(job, out, plot, as_json)
        if "stop_at" in options:
            _say_if_short_of(options["stop_at"], job.result())


def _say_if_short_of(stop_at: float, model: "Model") -> None:
    metrics = model.metrics
    loss = metrics["train_rmse"] * metrics["train_rmse"] if "train_rmse" in metrics else metrics["train_loss"]
    if loss > stop_at:
        say(f"The loss is {loss:.3g}, so training ended without reaching --stop-at {stop_at:g}.")


def demo(context: typer.Context, as_json: Json = False) -> None:
    """Train on a real medical table in shares, and compare with plain training."""
    from ...research.demo import run_demo

    say("Training a neural network on shares of the Wisconsin diagnostic breast cancer data.")
    with progress_bar() as on_progress:
        result = run_demo(profile_of(context), on_progress)
    reports = {"secure": result.secure, "plain": result.plain}
    if as_json:
        show_json({name: report.model_dump() for name, report in reports.items()})
        return
    show("The owner's first rows:")
    show_table([result.columns, *result.rows.tolist()])
    show()
    show("What one worker holds for them, with no column names:")
    show_table(result.shares.tolist())
    show()
    show(f"Accuracy on {result.test_rows} held-out patients, after training on {result.train_rows}:")
    show_table(
        (name, f"{report.metrics['test_accuracy']:.1%}", f"{report.train_seconds:.2f} s", f"{report.rounds:,} rounds")
        for name, report in reports.items()
    )
    say("warifu also does whole studies on shares: Table 1, regression and survival, from one plan to one report.")
    say("docs/tutorial.md takes three hospitals through one, with the files in examples/study/.")
