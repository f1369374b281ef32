"""The list of commands that `warifu --help` prints. Only the command that is run gets imported."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from ..learning.programs.registry import added_analyses

if TYPE_CHECKING:
    from .signatures import Command


class Listed(NamedTuple):
    """A command, or a group of them."""

    name: str
    address: str
    """Its file under `commands/`, and its name there."""
    summary: str
    """The first line of its own help."""

    def load(self) -> "Command | typer.Typer":
        file, name = self.address.split(":")
        return getattr(import_module(f".commands.{file}", __package__), name)


LISTING = {
    "Commands": [
        Listed("demo", "training:demo", "Train on a real medical table in shares, and compare with plain training."),
        Listed("console", "console:console", "Open warifu in your browser. Without a profile, a practice consortium."),
        Listed("train", "training:train", "Train a model on tables that no server can read. Several are pooled."),
        Listed(
            "codebook",
            "codebook:codebook",
            "Draft a codebook from tables: each column's type, range, categories and missing codes.",
        ),
        Listed("predict", "models:predict", "Predict for new rows: one line of CSV for each, in order."),
        Listed("rules", "models:rules", "Print a fuzzy model's rules in words and in your units, the most used first."),
        Listed(
            "effects",
            "models:effects",
            "Print each column's importance to boosted trees, and its effect between thresholds in your units.",
        ),
        Listed("export", "models:export", "Write a model as ONNX, with its scaling and labels."),
        Listed("job", "jobs:app", "Follow, collect and cancel your jobs on a cluster."),
    ],
    "Studies": [
        Listed(
            "describe",
            "studies:describe",
            "Describe a cohort's columns, overall and by group, as a paper's Table 1 does.",
        ),
        Listed(
            "glm", "studies:glm", "Fit a linear, logistic or Poisson regression, with standard errors and intervals."
        ),
        Listed("survival", "studies:survival", "Give Kaplan-Meier curves with their intervals, and the log-rank test."),
        Listed(
            "cox", "studies:cox", "Fit Cox's proportional hazards regression, with hazard ratios and their intervals."
        ),
        Listed(
            "evaluate",
            "studies:evaluate",
            "Test a model on a cohort, overall and at each site: AUC, calibration and Brier score, or R² and RMSE.",
        ),
        Listed(
            "study",
            "studies:study",
            "Run all analyses of a plan, which each owner approves once, and write one report.",
        ),
    ],
    "Users and data": [
        Listed("join", "people:join", "Make your keys, enrol them, and write your profile."),
        Listed("inbox", "consent:inbox", "What others ask of you, and what you were told."),
        Listed(
            "approve",
            "consent:approve",
            "Say yes to an entry of your inbox. For a job, that signs your consent to exactly that job.",
        ),
        Listed("reject", "consent:reject", "Say no to an entry of your inbox."),
        Listed("always", "consent:always", "Approve a routine step once and for all, and list what you have approved."),
        Listed(
            "log",
            "consent:log",
            "Who did what with you and your data, refusals included. Fails if the log has been rewritten.",
        ),
        Listed("user", "people:users", "Invite, list and remove users."),
        Listed("space", "people:spaces", "Spaces that several users work in."),
        Listed("data", "data:app", "Repository files and secret tables."),
        Listed("grant", "consent:grants", "Standing consent to training on your secret tables."),
    ],
    "Federated training": [
        Listed(
            "offer",
            "federated:offer",
            "As a gateway's operator, offer a table or your own trainer for federated training.",
        ),
        Listed(
            "federate",
            "federated:federate",
            "Train where the data lives, at the gateways that offer a task. Only sums of their updates are opened.",
        ),
        Listed(
            "simulate",
            "federated:simulate",
            "Split one table among imagined gateways, and run the real merge rules on a virtual clock.",
        ),
    ],
    "The papers": [
        Listed("reproduce", "papers:reproduce", "Rerun the papers' experiments, and set the results beside theirs."),
        Listed(
            "leak-test",
            "papers:leak_test",
            "Record a real job on iris, and try to rebuild its rows from what each server saw, and from its results.",
        ),
    ],
    "Running a cluster": [
        Listed(
            "init", "cluster:init", "Write a trial cluster: a folder with keys for each party, and the profile `admin`."
        ),
        Listed("up", "cluster:up", "Run every party in a folder, each as its own process, until Ctrl-C."),
        Listed("doctor", "cluster:doctor", "Check one party's set-up before it is served. Exits 0 when all is well."),
        Listed("serve", "cluster:serve", "Run the party that a folder holds."),
        Listed("status", "cluster:status", "Ask every party whether it is up. Exits 0 when all answer."),
        Listed("party", "parties:party", "Set up a party with keys of its own, and back it up."),
        Listed("gateway", "parties:gateway", "Add or remove a gateway while the cluster runs."),
    ],
}


class ListedGroup(TyperGroup):
    """The top command. It holds a stand-in for each listed command, until that one is called."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._listed = {each.name: each for commands in LISTING.values() for each in commands}
        for heading, commands in LISTING.items():
            for each in commands:
                self.add_command(TyperCommand(each.name, help=each.summary, rich_help_panel=heading))
        for analysis in added_analyses():
            from .commands.analyses import command_of

            self._add(analysis.command, command_of(analysis))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in self._listed:
            self._add(args[0], self._listed[args[0]].load())
        return super().resolve_command(ctx, args)

    def _add(self, name: str, command: "Command | typer.Typer") -> None:
        holder = typer.Typer(pretty_exceptions_enable=False)
        if isinstance(command, typer.Typer):
            holder.add_typer(command, name=name)
        else:
            holder.command(name)(command)
        self.add_command(typer.main.get_group(holder).commands[name])
