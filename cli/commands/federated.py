"""The commands for federated training: `offer` at a gateway, `federate` on a cluster, and `simulate` without one."""

from contextlib import closing
from pathlib import Path
from time import time as now
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...learning.federated.options import MERGING, FederatedOptions
from ...learning.privacy.accounting import epsilon_of
from ...learning.privacy.options import Privacy, budget_rho
from ...schemas.errors import InputError, WarifuError
from ...tables.pooling.options import Pooling
from ...tables.reading.options import Reading
from ..cards import say_card, show_jobs
from ..display import say, show, show_json, show_records
from ..options import Json, ModelOut, cluster_client, with_reading
from ..signatures import with_options

if TYPE_CHECKING:
    from ...party.folders import Folder
    from ...research.comparison import Run

Task = Annotated[str, typer.Argument(metavar="TASK", show_default=False)]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. Repeatable.")]
Categorical = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Read as categories. Repeatable.")]
Plot = Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the score against the merges.")]

_ALL_BUT_STRATEGY = {name: field for name, field in FederatedOptions.model_fields.items() if name != "strategy"}
"""`simulate` has a --strategy of its own, whose default is to compare them all."""
_DEFAULT_SIMULATED_TIME = 60.0


def _for_later(reading: Reading) -> Reading:
    """Return options that mean the same in a gateway's own working directory."""
    return reading.model_copy(update={"codebook": tuple(str(Path(each).resolve()) for each in reading.codebook)})


def _settle_budget(gateway: "Folder", task: str, total: float | None) -> None:
    """Set an offer's budget if a new total is given, and say how much of it is spent."""
    from ...party.ledger import Account, Ledger

    account = Account(gateway.keyring.name, task)
    with closing(Ledger(gateway.path)) as ledger:
        if total is not None:
            ledger.set_total(account, budget_rho(total), now())
        statement = ledger.statement(account)
    say(f"{task} has spent ε = {epsilon_of(statement.spent):g} of {epsilon_of(statement.total):g}.")


def _show_history(gateway: "Folder", task: str, as_json: bool) -> None:
    from ...party.ledger import Account, Ledger

    charges = []
    with closing(Ledger(gateway.path)) as ledger:
        while page := ledger.charges(Account(gateway.keyring.name, task), skip=len(charges)):
            charges += page
    show_jobs(charges, as_json)


@with_reading
def offer(
    gateway: Annotated[Path, typer.Argument(metavar="DIR/GATEWAY", show_default=False)],
    task: Task,
    *,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="A table, which stays here.")] = None,
    target: Target = None,
    client: Annotated[str | None, typer.Option(metavar="MODULE:FACTORY", help="Your own trainer.")] = None,
    to: Annotated[list[str] | None, typer.Option(metavar="USER", help="Who may train. Default: admin.")] = None,
    allow_plain_updates: Annotated[
        bool, typer.Option("--allow-plain-updates", help="For CO-OP, whose updates the coordinator sees.")
    ] = False,
    allow_exact: Annotated[bool, typer.Option("--allow-exact", help="Allow jobs without noise.")] = False,
    budget: Annotated[
        float | None, typer.Option(metavar="E", help="The epsilon for the offer's whole life. Default: 8.")
    ] = None,
    person: Annotated[str | None, typer.Option(metavar="COLUMN", help="Says whose each row is.")] = None,
    new_card: Annotated[bool, typer.Option("--new-card", help="Let the card differ from the earlier offer's.")] = False,
    ignore: Ignore = None,
    categorical: Categorical = None,
    allow_rare: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Name even its rare values.")] = None,
    reading: dict[str, Any],
    withdraw: Annotated[bool, typer.Option("--withdraw", help="End the offer, also for running jobs.")] = False,
    history: Annotated[bool, typer.Option("--history", help="Only list the jobs that have run on it.")] = False,
    as_json: Json = False,
) -> None:
    """As a gateway's operator, offer a table or your own trainer for federated training."""
    from ...csp_gateway.offers import Offer, Offers
    from ...party.folders import read_folder
    from ...schemas.wire import check_name
    from ..outcome import say_summary

    folder = read_folder(gateway)
    offers = Offers(folder)
    if history or (budget is not None and not data and not client):
        _settle_budget(folder, check_name(task), budget)
        if history:
            _show_history(folder, task, as_json)
        return
    if withdraw:
        offers.withdraw(task)
        say(f"{task} is no longer offered.")
        return
    is_table = data and target and not client
    is_own_trainer = client and not data and not target
    if not (is_table or is_own_trainer):
        raise InputError("Give either --data FILE with --target COLUMN, or --client MODULE:FACTORY.")
    new_offer = Offer(
        users=tuple(map(check_name, to or ["admin"])),
        plain_updates=allow_plain_updates,
        allow_exact=allow_exact,
        person=person,
        data=str(data.resolve()) if data else None,
        target=target,
        **_for_later(Reading.checked(**reading)).model_dump(),
        ignore=tuple(ignore or ()),
        categorical=tuple(categorical or ()),
        allow_rare=tuple(allow_rare or ()),
        client=client,
        directory=str(Path.cwd()) if client else None,
    )

    # It is tried now, so that the operator sees what is wrong with it. Users would not be told.
    try:
        card, summary = offers.describe(check_name(task), new_offer, new_card)
    except WarifuError as error:
        raise InputError(error.cause, field=error.field, remedy=error.remedy) from None
    except Exception as error:
        raise InputError(f"--client {client} failed with {type(error).__name__}: {error}", field="client") from None
    if summary and card.card:
        say_summary(summary)
        say_card(card.card)
    _settle_budget(folder, task, budget)
    offers.keep_card(task, card)
    offers.put(task, new_offer)

    if allow_exact:
        say("Exact results are allowed. Someone who compares two can work out rows, so choose users you trust.")
    elif client:
        say("Your own class has no private form, so no job can use it until you offer it with --allow-exact.")
    seen = "With CO-OP the coordinator sees its updates." if allow_plain_updates else "Its updates leave only in sums."
    say(f"{task} is offered to {', '.join(new_offer.users)}, with {card.rows:,} rows to train on. {seen}")


@with_options(FederatedOptions.model_fields | Pooling.model_fields | Privacy.model_fields)
def federate(
    context: typer.Context,
    task: Task,
    options: dict[str, Any],
    ignore: Ignore = None,
    detach: Annotated[bool, typer.Option("--detach", help="Only submit, and print the job's id.")] = False,
    out: ModelOut = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Train where the data lives, at the gateways that offer a task. Only sums of their updates are opened."""
    from ...tables.files import check_outputs
    from ..outcome import collect_federated, say_summary

    if detach and (out or plot):
        raise InputError("With --detach, leave out --out and --plot, and use `warifu job wait` later.", field="detach")
    check_outputs([out, plot])
    with cluster_client(context) as client:
        job = client.federate(task, ignore=ignore or (), warn=say, **options)
        if job.summary:
            say_summary(job.summary)
        method = "A linear fit" if job.plan.ending == "converged" else job.plan.strategy
        if job.privacy:
            method = f"Private training, with {job.privacy},"
        say(f"{method} over {len(job.plan.gateways)} gateways. `warifu job wait {job.id}` collects it.")
        if not detach:
            collect_federated(job, out, plot, as_json)
        elif as_json:
            show_json({"job": job.id})
        else:
            show(job.id)


@with_options(_ALL_BUT_STRATEGY)
@with_reading
def simulate(
    data: Annotated[Path, typer.Argument(show_default=False)],
    *,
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
    strategy: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="infemo, fedavg or co-op. Default: all three.", rich_help_panel=MERGING),
    ] = None,
    options: dict[str, Any],
    reading: dict[str, Any],
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Split one table among imagined gateways, and run the real merge rules on a virtual clock."""
    from ...research.comparison import Scenario, plot_runs
    from ...tables.encoding import encode_table
    from ...tables.files import check_writable
    from ..outcome import say_summary

    if not target:
        raise InputError("Name the column to predict, with --target.", field="target")
    if plot:
        check_writable(plot, data)
    if time is None and not options.get("merges"):
        time = _DEFAULT_SIMULATED_TIME
    table = encode_table(data, target, None, ignore or (), categorical or (), Reading.checked(**reading))
    say_summary(table.summary)
    scenario = Scenario(table, gateways, split, stragglers, time)
    settings = options | {"strategy": strategy}
    runs = scenario.sweep(settings) if sweep else scenario.compare(settings)

    score_name = "accuracy" if table.encoding.task == "classification" else "r2"
    if plot:
        plot_runs(runs, score_name, plot)
    columns = ["run", score_name, "merges", "updates", "time"]
    if stragglers:
        columns += ["slow_share", "slow_recall"]
    if as_json:
        columns += ["times", "scores"]
    show_records([_run_record(run, score_name) for run in runs], columns, as_json)


def _run_record(run: "Run", score_name: str) -> dict[str, object]:
    return {
        "run": run.label,
        score_name: run.score,
        "merges": len(run.times),
        "updates": run.uploads[-1],
        "time": run.times[-1],
        "slow_share": run.slow_fraction,
        "slow_recall": run.slow_recall,
        "times": run.times,
        "scores": run.scores,
    }
