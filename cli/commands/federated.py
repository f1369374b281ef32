"""`offer`, `federate` and `simulate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ...schemas.errors import InputError, WarifuError
from ..display import say, show, show_json, show_records
from ..options import Decimal, Json, ModelOut, Worksheet, cluster_client, layers, option

_MERGING, _TRAINING, _TABLES = "Merging", "At each gateway", "The model, for tables"

Task = Annotated[str, typer.Argument(metavar="TASK", show_default=False)]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. Repeatable.")]
Categorical = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Read as categories. Repeatable.")]
Plot = Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the held-out score against the merges.")]
Merges = Annotated[int | None, option(_MERGING, "N", "How many versions to make. Default: 60, more for co-op.")]
Fraction = Annotated[float | None, option(_MERGING, "C", "The share of the gateways in a merge. Default: 0.5.")]
PerMerge = Annotated[int | None, option(_MERGING, "M", "The fewest gateways in a merge, at least 3. Default: 5.")]
LeastAge = Annotated[int | None, option(_MERGING, "N", "Merges that a gateway sits out after its own.")]
MostAge = Annotated[int | None, option(_MERGING, "N", "Merges after which work is outdated.")]
Deadline = Annotated[float | None, option(_MERGING, "T", "For a local job. InFeMo's default: 1.5 typical ones.")]
Epochs = Annotated[int | None, option(_TRAINING, "E", "Default: 5, fewer for many rows.")]
BatchSize = Annotated[int | None, option(_TRAINING, "B", "Default: 20.")]
Rate = Annotated[float | None, option(_TRAINING, "R", "Default: by the model.")]
RateDecay = Annotated[float | None, option(_TRAINING, "D", "Divides the rate by 1 + D times the version.")]
Learner = Annotated[str | None, option(_TABLES, "NAME", "mlp (default) or linear.")]
Hidden = Annotated[str | None, option(_TABLES, "N[,N...]", "Default: 32.")]
Seed = Annotated[int, option(_TABLES, "N", "Default: 0.")]


def _given(context: typer.Context) -> dict[str, Any]:
    from ...learning.federated.planning import FederatedOptions

    given = {name: value for name, value in context.params.items() if name in FederatedOptions.model_fields}
    return given | {"hidden": layers(given["hidden"])}


def offer(
    gateway: Annotated[Path, typer.Argument(metavar="DIR/GATEWAY", show_default=False)],
    task: Task,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="A table, which stays here.")] = None,
    target: Target = None,
    client: Annotated[str | None, typer.Option(metavar="MODULE:FACTORY", help="Your own trainer.")] = None,
    to: Annotated[list[str] | None, typer.Option(metavar="USER", help="Who may train. Default: admin.")] = None,
    allow_plain_updates: Annotated[
        bool, typer.Option("--allow-plain-updates", help="For CO-OP, whose updates the coordinator sees.")
    ] = False,
    ignore: Ignore = None,
    categorical: Categorical = None,
    allow_rare: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Name even its rare values.")] = None,
    decimal: Decimal = None,
    sheet: Worksheet = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="End the offer, also for running jobs.")] = False,
) -> None:
    """As a gateway's operator, offer a table or your own trainer for federated training."""
    from ...csp_gateway.offers import Offer, Offers
    from ...party.folders import read_folder
    from ...schemas.wire import check_name
    from ..outcome import say_summary

    offers = Offers(read_folder(gateway))
    if withdraw:
        offers.withdraw(task)
        return say(f"{task} is no longer offered.")
    if bool(data) == bool(client) or bool(data) != bool(target):
        raise InputError("Give either --data FILE with --target COLUMN, or --client MODULE:FACTORY.")
    made = Offer(
        users=tuple(map(check_name, to or ["admin"])), plain_updates=allow_plain_updates,
        data=data and str(data.resolve()), target=target, decimal=decimal, sheet=sheet,
        ignore=tuple(ignore or ()), categorical=tuple(categorical or ()), allow_rare=tuple(allow_rare or ()),
        client=client, directory=client and str(Path.cwd()),
    )  # fmt: skip
    try:
        card, summary = offers.described(check_name(task), made)
    except WarifuError as error:
        raise InputError(str(error)) from None
    except Exception as error:
        raise InputError(f"--client {client} failed with {type(error).__name__}: {error}") from None
    offers.put(task, made)
    if summary:
        say_summary(summary)
    seen = "With CO-OP the coordinator sees its updates." if allow_plain_updates else "Its updates leave only in sums."
    say(f"{task} is offered to {', '.join(made.users)}, with {card.rows:,} rows to train on. {seen}")


def federate(
    context: typer.Context,
    task: Task,
    strategy: Annotated[str, option(_MERGING, "NAME", "infemo (default), fedavg or co-op.")] = "infemo",
    merges: Merges = None,
    fraction: Fraction = None,
    per_merge: PerMerge = None,
    least_age: LeastAge = None,
    most_age: MostAge = None,
    deadline: Deadline = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    learning_rate: Rate = None,
    rate_decay: RateDecay = None,
    learner: Learner = None,
    hidden: Hidden = None,
    seed: Seed = 0,
    ignore: Ignore = None,
    detach: Annotated[bool, typer.Option("--detach", help="Only submit, and print the job's id.")] = False,
    out: ModelOut = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train where the data lives, at the gateways that offer a task. Only sums of their updates are opened."""
    from ...tables.files import check_writable
    from ..outcome import collect_federated

    if detach and (out or plot):
        raise InputError("With --detach, leave out --out and --plot, and use `warifu job wait` later.")
    for path in filter(None, (out, plot)):
        check_writable(path)
    with cluster_client(context) as client:
        job = client.federate(task, ignore=ignore or (), warn=say, **_given(context))
        say(f"{job.plan.strategy} over {len(job.plan.gateways)} gateways. `warifu job wait {job.id}` collects it.")
        if detach:
            show_json({"job": job.id}) if as_json else show(job.id)
        else:
            collect_federated(job, out, plot, as_json)


def simulate(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(show_default=False)],
    target: Target = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    gateways: Annotated[int, typer.Option(metavar="K")] = 10,
    split: Annotated[str, typer.Option(metavar="NAME", help="iid, dirichlet or two-classes.")] = "iid",
    stragglers: Annotated[int, typer.Option(metavar="N", help="Gateways that are ten times slower.")] = 0,
    time: Annotated[
        float | None, typer.Option(metavar="T", help="In local jobs. Default: 60, without --merges.")
    ] = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Compare epochs and batch sizes.")] = False,
    strategy: Annotated[str | None, option(_MERGING, "NAME", "infemo, fedavg or co-op. Default: all three.")] = None,
    merges: Merges = None,
    fraction: Fraction = None,
    per_merge: PerMerge = None,
    least_age: LeastAge = None,
    most_age: MostAge = None,
    deadline: Deadline = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    learning_rate: Rate = None,
    rate_decay: RateDecay = None,
    learner: Learner = None,
    hidden: Hidden = None,
    seed: Seed = 0,
    decimal: Decimal = None,
    sheet: Worksheet = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Split one table among imagined gateways, and run the real merge rules on a virtual clock."""
    from ...research.comparison import Scenario, plot_runs
    from ...tables.encoding import Reading, encode_table
    from ...tables.files import check_writable

    if not target:
        raise InputError("Name the column to predict, with --target.")
    if plot:
        check_writable(plot, data)
    table = encode_table(data, target, None, ignore or (), categorical or (), Reading(decimal, sheet))
    scenario = Scenario(table, gateways, split, stragglers, 60.0 if time is None and not merges else time)
    runs, score = (
        (scenario.sweep if sweep else scenario.compare)(_given(context)),
        "accuracy" if table.encoding.task == "classification" else "r2",
    )
    if plot:
        plot_runs(runs, score, plot)
    records = [
        asdict(run)
        | {
            "run": run.label,
            score: run.score,
            "slow_share": run.slow_share,
            "slow_recall": run.slow_recall,
            "merges": len(run.times),
            "time": run.times[-1],
            "updates": run.uploads[-1],
        }
        for run in runs
    ]
    columns = ["run", score, "merges", "updates", "time", *["slow_share", "slow_recall"] * bool(stragglers)]
    show_records(records, columns + ["times", "scores"] * as_json, as_json)
