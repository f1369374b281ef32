"""Times a logistic regression of 15 terms over a real RabbitMQ beside SPU's, in alternating runs.

A researcher fits it on three stored tables of someone else's, so every disclosure limit is checked. Our time is the
whole job's, from the owner's approval until the result is read. SPU's is that of its one call. SPU needs an environment
of its own; see docs/performance.md. Several sizes show how time and memory grow, also of the other analyses.
"""

import itertools
import os
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from meter import Figures, Meter
from speed import HERE, beside_spu, medians, run_script, show_runs, start_cluster

from warifu.client import Client, Job, Result, connect, join

SPU_VARIANTS = ("direct", "tuned")
SITES = 3
NUMBERS = 10
INDICATORS = 5
ANALYSES = ("glm", "cox", "survival", "describe", "private-describe", "evaluate")
ERRORS = {"estimates": "estimates off by {:.2%} of a standard error", "errors": "standard errors by {:.2%}"}


class Problem(NamedTuple):
    """A table, and the fit that statsmodels finds."""

    table: pd.DataFrame
    estimates: np.ndarray
    errors: np.ndarray

    @property
    def terms(self) -> list[str]:
        return list(self.table.columns.drop(["event", "days"]))

    def save(self, folder: Path) -> None:
        columns = self.table[self.terms].to_numpy(float)
        events = self.table["event"].to_numpy(float)
        np.savez(folder / "regression", columns=columns, events=events, estimates=self.estimates, errors=self.errors)


def made_up_problem(rows: int) -> Problem:
    """Return correlated numbers, of which some are skewed, and indicators. About one row in four has an event."""
    random = np.random.default_rng(0)
    latent = random.normal(size=(rows, NUMBERS + INDICATORS)) + 0.6 * random.normal(size=(rows, 1))
    numbers = np.where(np.arange(NUMBERS) % 4 == 3, np.exp(0.5 * latent[:, :NUMBERS]), latent[:, :NUMBERS])
    columns = np.column_stack([numbers.round(3), latent[:, NUMBERS:] > 0.5])
    log_odds = (columns - columns.mean(0)) @ np.resize([0.5, -0.3, 0.2, -0.1], NUMBERS + INDICATORS) - 1.4
    table = pd.DataFrame(columns).add_prefix("x").assign(event=(random.logistic(size=rows) < log_odds).astype(int))
    table["days"] = np.ceil(random.exponential(np.exp(-log_odds / 2)) * 300)
    fit = sm.Logit(table["event"].to_numpy(), sm.add_constant(columns)).fit(disp=False)
    return Problem(table, fit.params, fit.bse)


def store(owner: Client, reader: str, table: pd.DataFrame) -> list[str]:
    """Store a table as those of several sites, and return their addresses."""
    paths = [f"admin/rows{len(table)}-site{site}" for site in range(SITES)]
    for site, path in enumerate(paths):
        owner.data.add(table.iloc[site::SITES], path, secret=True)
        owner.data.share(path, reader)
    return [f"warifu://{path}" for path in paths]


def submit(analysis: str, researcher: Client, tables: list[str], problem: Problem) -> Job[Result]:
    terms = " + ".join(problem.terms)
    if analysis == "glm":
        return researcher.glm(tables, f"event ~ {terms}", exact=True)
    if analysis == "cox":
        return researcher.cox(tables, "days", "event", terms, exact=True)
    if analysis == "survival":
        return researcher.survival(tables, "days", "event", by="site", exact=True)
    if analysis == "evaluate":
        sample = problem.table[:2000].drop(columns="days")
        model = researcher.train(sample, "event", learner="linear", protocol="plain").result()
        return researcher.evaluate(model, tables, exact=True)
    columns = [*problem.terms[:4], *problem.terms[-2:]]
    return researcher.describe(tables, by="event", columns=columns, exact=analysis == "describe")


def run_warifu(
    analysis: str, owner: Client, researcher: Client, tables: list[str], problem: Problem, groups: list[int]
) -> Figures:
    """Run an analysis once, and measure the broker and the parties."""
    job = submit(analysis, researcher, tables, problem)
    (request,) = (entry for entry in owner.inbox.list() if entry.kind == "consent")
    owner.inbox.approve(request.id, exact=not job.privacy)
    meter = Meter(groups)
    result = job.result()
    figures = meter.read() | {"rounds": result.basis.rounds}
    if analysis != "glm":
        return figures
    terms = result.to_pandas()
    return figures | {
        "estimates": np.abs((terms["estimate"] - problem.estimates) / problem.errors).max(),
        "errors": np.abs(terms["std_error"] / problem.errors - 1).max(),
    }


def main() -> None:
    parser = beside_spu(__doc__, rows=10_000, runs=5)
    parser.add_argument("--analysis", nargs="+", choices=ANALYSES, default=["glm"])
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    delay_seconds = arguments.delay_ms / 1000
    seconds = {}
    with ExitStack() as stack:
        profile, _, groups = start_cluster(stack, arguments.workers, delay_seconds)
        owner = stack.enter_context(connect(profile))
        join(profile.parent / "researcher", owner.users.invite("researcher", "researcher"))
        researcher = stack.enter_context(connect(profile.parent / "researcher"))
        for rows in arguments.rows:
            problem = made_up_problem(rows)
            tables = store(owner, "researcher", problem.table)
            for analysis in arguments.analysis:
                runs = defaultdict(list)
                for _ in range(arguments.runs):
                    runs["warifu"].append(run_warifu(analysis, owner, researcher, tables, problem, groups))
                    for variant in SPU_VARIANTS if arguments.spu and analysis == "glm" else ():
                        script = (arguments.spu, HERE / "spu_regression.py", variant)
                        runs[f"SPU {variant}"].append(run_script(*script, problem.save, delay_seconds))
                show_runs(f"{analysis}, {rows:,} rows", runs, ERRORS)
                seconds[analysis, rows] = medians(runs["warifu"])["seconds"]
    for analysis, (smaller, larger) in itertools.product(arguments.analysis, itertools.pairwise(arguments.rows)):
        ratio = seconds[analysis, larger] / seconds[analysis, smaller]
        print(f"{analysis}: {larger / smaller:g} times the rows took {ratio:.1f} times as long")


if __name__ == "__main__":
    main()
