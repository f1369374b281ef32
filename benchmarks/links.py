"""Times the default network and logistic regression over slow links to a real RabbitMQ, beside another installation.

Every party, and the user, has a link of its own to the broker. All its connections share that link's rate. Times run
from submission to the result, so they include the upload. Version 0.1.0 takes about ten minutes for the network.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from installations import OURS, THEIRS, Installation, add_against, installations, output_of
from made_up import Table
from meter import Figures

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from servers import Proxy, RabbitNode, edit_settings, party_folders, rabbit_node

JOBS = {"network": {}, "logistic": {"learner": "linear"}}
COLUMNS = 30


def serve_over_links(
    stack: ExitStack, installation: Installation, cluster: Path, node: RabbitNode, arguments: argparse.Namespace
) -> None:
    """Serve a new cluster, each member behind a proxy of its own, until `stack` closes."""
    installation.init(cluster, node.url)
    for folder in (*party_folders(cluster), cluster / "admin"):
        link = Proxy(("127.0.0.1", node.port), arguments.delay_ms / 1000, arguments.megabits)
        stack.enter_context(closing(link))
        edit_settings(folder, broker=node.url.replace(str(node.port), str(link.port)))
    stack.enter_context(installation.serving(cluster))


def train(installation: Installation, scratch: Path, table: Table, options: dict[str, object]) -> Figures:
    """Train once, and return the seconds, the rounds and the accuracy on the test rows."""
    model = scratch / "model.safetensors"
    profile = scratch / installation.name / "admin"
    call = installation.api_call(
        "train", profile=profile, data=scratch / "train.csv", target=table.target, out=model, **options
    )
    figures = json.loads(output_of(call))
    return figures | {"accuracy": table.quality(installation.predictions(model, scratch / "test.csv"))}


def show(job: str, runs_by_installation: dict[str, list[Figures]]) -> None:
    """Print a line for each installation, and their ratio."""
    seconds = {}
    for name, runs in runs_by_installation.items():
        median = {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
        times = [run["seconds"] for run in runs]
        seconds[name] = median["seconds"]
        print(
            f"{job}, {name}: {median['seconds']:.1f} s ({min(times):.1f} to {max(times):.1f}), "
            f"{median['rounds']:,.0f} rounds, test accuracy {median['accuracy']:.2%}",
            flush=True,
        )
    if THEIRS in seconds:
        print(f"{job}: the other takes {seconds[THEIRS] / seconds[OURS]:.2f} times as long", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    add_against(parser)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--other-runs", type=int, help="fewer runs for the other installation")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--steps", type=int, help="in place of the default, for a short trial")
    parser.add_argument("--delay-ms", type=float, default=10, help="each way, on each link")
    parser.add_argument("--megabits", type=float, default=100, help="a second, each way, on each link")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    compared = installations(arguments.against)
    wanted_runs = {OURS: arguments.runs, THEIRS: arguments.other_runs or arguments.runs}
    steps = {"steps": arguments.steps} if arguments.steps else {}
    table = Table("classes", arguments.rows, COLUMNS, curved=True)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        table.write(scratch / "train.csv")
        table.write(scratch / "test.csv", test=True)
        node = stack.enter_context(rabbit_node(scratch / "rabbit"))
        stack.enter_context(node.run())
        for installation in compared:
            serve_over_links(stack, installation, scratch / installation.name, node, arguments)
        for job in arguments.jobs:
            runs = defaultdict(list)
            for turn in range(max(wanted_runs.values())):
                for installation in compared:
                    if turn < wanted_runs[installation.name]:
                        runs[installation.name].append(train(installation, scratch, table, JOBS[job] | steps))
            show(job, runs)


if __name__ == "__main__":
    main()
