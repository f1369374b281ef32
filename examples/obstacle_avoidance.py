"""The fuzzy paper's control problem, trained on shares: steer around an obstacle and arrive at a goal.

It prints the rules that steer most and draws the paths.
"""

import argparse
import os
import sys

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from warifu.client import Model, connect
from warifu.research.papers.obstacles import SCENARIOS, Drive, drive, training_table
from warifu.tables.explaining import rules

SHOWN_RULES = 8


def print_strongest_rules(model: Model) -> None:
    """Print the rules that steer hardest, weighed by how many rows each answers for."""
    *learned, _default_rule = rules(model)
    learned.sort(key=lambda rule: rule.share * abs(float(rule.answer)), reverse=True)
    for rule in learned[:SHOWN_RULES]:
        conditions = ", ".join(condition.words for condition in rule.conditions)
        print(f"If {conditions}: steer by {rule.answer:+.2f}")


def draw(axes: Axes, scenario: str, run: Drive) -> None:
    """Draw the robots' paths, the obstacle's path and the goal."""
    axes.plot(run.paths[..., 0], run.paths[..., 1], "C0", linewidth=1)
    axes.plot(*run.obstacle_path.T, "C3o", markersize=4)
    axes.plot(*SCENARIOS[scenario].goal, "C2*", markersize=14)
    axes.set(title=scenario, xlim=(0, 1.05), ylim=(0, 1.05), aspect="equal")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="obstacle_avoidance.png")
    picture = parser.parse_args().plot

    with connect(os.environ.get("WARIFU_PROFILE")) as client:
        model = client.train(training_table(), "steering", learner="fuzzy", steps=400).result()
    print_strongest_rules(model)

    runs = {scenario: drive(model.predict, scenario) for scenario in SCENARIOS}
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    for axes, (scenario, run) in zip(figure.subplots(1, len(runs)), runs.items(), strict=True):
        outcome = "success" if run.succeeded else "failure"
        print(f"{scenario}: {outcome}, closest pass {run.closest_pass:.3f}, largest miss {run.largest_miss:.3f}")
        draw(axes, scenario, run)
    figure.savefig(picture, dpi=110)
    print(f"Drew {picture}.")
    if not all(run.succeeded for run in runs.values()):
        sys.exit(1)


if __name__ == "__main__":
    main()
