"""Times every learner, private jobs, kept models, uploads and `predict`, beside another installation.

Each case runs with default settings, through the command and the Python API, on a small table and on one with ten times
the rows. Figures are for the whole process. On a cluster the CPU also counts the parties and the broker, and the peak
is the largest of them. The installations take turns, and the medians are shown. "Times" is the other's figure divided
by this one's.

The group `usual` is the default. The group `heavy` has five costly jobs, through the command on the embedded default.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from installations import OURS, THEIRS, Installation, add_against, installations, output_of
from meter import Figures, Meter
from width_cases import CASES, FRONTS, GROUPS, Case, Front, Setting

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from servers import rabbit_node

_TIMED = Path(__file__).resolve().with_name("timed.py")
_USUAL_RUNS = 3
_REPEAT_BELOW_SECONDS = 5
"""Unless the number of runs is given, a case is not run again once its runs have taken this long."""
_COSTS = {"seconds": "{:.2f} s", "cpu": "{:.2f} s", "peak": "{:,.0f} MB"}
_ROW = "{:<17}{:>14} {:<8}{:<6}{:>5}{:>10}{:>10}{:>10}  {}"


class Clusters:
    """A cluster for each installation on one RabbitMQ. They start when a case first needs them."""

    def __init__(self, stack: ExitStack, scratch: Path) -> None:
        self._stack = stack
        self._scratch = scratch
        self._broker: tuple[str, int] | None = None
        self._parties: dict[Installation, list[int]] = {}

    def profile(self, installation: Installation) -> Path:
        """Return the admin's profile on an installation's cluster."""
        if self._broker is None:
            node = self._stack.enter_context(rabbit_node(self._scratch / "rabbit"))
            self._broker = node.url, self._stack.enter_context(node.run()).pid
        folder = self._scratch / installation.name
        if installation not in self._parties:
            installation.init(folder, self._broker[0])
            self._parties[installation] = self._stack.enter_context(installation.serving(folder))
        return folder / "admin"

    def meter(self, installation: Installation) -> Meter:
        """Start to measure the broker and the parties of a cluster that runs."""
        assert self._broker
        return Meter([self._broker[1], *self._parties[installation]])


@cache
def training_help(installation: Installation) -> str:
    return output_of(installation.command("train", "--help"))


def can_run(installation: Installation, case: Case) -> bool:
    return case.needs is None or case.needs in training_help(installation)


def run_once(case: Case, setting: Setting, clusters: Clusters) -> Figures:
    """Run a case, and return its costs and the quality of its result."""
    trial = case.prepare(case, setting)
    servers = clusters.meter(setting.installation) if case.on_cluster else None
    figures = json.loads(output_of([sys.executable, "-S", _TIMED, *trial.command]))
    if servers:
        spent = servers.read()
        figures["cpu"] += spent["cpu"]
        figures["peak"] = max(figures["peak"], spent["peak"])
    if trial.quality:
        figures["quality"] = trial.quality()
    return figures


def run_in_turn(case: Case, settings: list[Setting], clusters: Clusters, runs: int | None) -> dict[str, list[Figures]]:
    """Return the figures of each installation's runs."""
    figures = defaultdict(list)
    seconds = 0.0
    for _ in range(runs or _USUAL_RUNS):
        for setting in settings:
            run = run_once(case, setting, clusters)
            figures[setting.installation.name].append(run)
            seconds += run["seconds"]
        if runs is None and seconds > _REPEAT_BELOW_SECONDS:
            break
    return figures


def show(name: str, case: Case, front: Front, runs_by_installation: dict[str, list[Figures]]) -> None:
    """Print a line for each installation, and one with their ratios."""
    heading = (name, f"{case.table.rows:,} x {case.table.columns}", front)
    medians = {}
    for who, runs in runs_by_installation.items():
        median = medians[who] = {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
        costs = [pattern.format(median[figure]) for figure, pattern in _COSTS.items()]
        quality = f"{median['quality']:.4f} {case.table.measure}" if "quality" in median else ""
        print(_ROW.format(*heading, who, len(runs), *costs, quality), flush=True)
        heading = ("", "", "")
    if THEIRS in medians:
        ours, theirs = medians[OURS], medians[THEIRS]
        ratios = [f"{theirs[figure] / ours[figure]:.2f}" for figure in _COSTS]
        lead = f"{ours['quality'] - theirs['quality']:+.4f} for this one" if "quality" in ours else ""
        print(_ROW.format(*heading, "times", "", *ratios, lead), flush=True)


def compare(name: str, case: Case, clusters: Clusters, arguments: argparse.Namespace) -> None:
    """Time one case through each of its fronts."""
    able = [installation for installation in installations(arguments.against) if can_run(installation, case)]
    with tempfile.TemporaryDirectory() as scratch:
        rows, test_rows = Path(scratch, "rows.csv"), Path(scratch, "test.csv")
        case.table.write(rows)
        case.table.write(test_rows, test=True)
        for front in case.fronts:
            if arguments.front not in (None, front):
                continue
            settings = []
            for installation in able:
                folder = Path(scratch, installation.name)
                folder.mkdir(exist_ok=True)
                profile = clusters.profile(installation) if case.on_cluster else None
                settings.append(Setting(installation, front, rows, test_rows, folder, profile))
            show(name, case, front, run_in_turn(case, settings, clusters, arguments.runs))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["usual"], help=", ".join([*GROUPS, *CASES]))
    add_against(parser)
    parser.add_argument("--runs", type=int, help=f"default: {_USUAL_RUNS}, but fewer of cases that take long")
    parser.add_argument("--front", choices=FRONTS, help="only this one")
    parser.add_argument("--size", choices=["small", "large"], help="only this one")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {*GROUPS, *CASES}:
        parser.error(f"there is no case {unknown.pop()}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "COLUMNS": "120"}
    names = [name for chosen in arguments.cases for name in GROUPS.get(chosen, [chosen])]
    sizes = {None: slice(None), "small": slice(1), "large": slice(-1, None)}[arguments.size]
    print(_ROW.format("Case", "Table", "Through", "Which", "Runs", "Time", "CPU", "Peak", "Quality"))
    with ExitStack() as stack:
        clusters = Clusters(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        for name in names:
            for case in CASES[name][sizes]:
                compare(name, case, clusters, arguments)


if __name__ == "__main__":
    main()
