"""The fuzzy paper's control problem, trained on shares: steer around an obstacle and arrive at a goal.

It prints the rules that steer most and draws the paths.
"""

import argparse
import os
import sys

from matplotlib.figure import Figure

from warifu.client import connect
from warifu.research.papers.obstacles import CLEARANCE, SCENARIOS, drive, training_table
from warifu.tables.explaining import rules


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="obstacle_avoidance.png")
    picture, successes = parser.parse_args().plot, []
    with connect(os.environ.get("WARIFU_PROFILE")) as client:
        model = client.train(training_table(), "steering", learner="fuzzy", steps=400).result()
    for rule in sorted(rules(model)[:-1], key=lambda rule: -rule.share * abs(float(rule.answer)))[:8]:
        print(f"If {', '.join(condition.words for condition in rule.conditions)}: steer by {rule.answer:+.2f}")
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    for axes, scenario in zip(figure.subplots(1, 3), SCENARIOS, strict=True):
        paths, obstacle, closest, miss = drive(model.predict, scenario)
        successes.append(closest >= CLEARANCE >= miss)
        outcome = "success" if successes[-1] else "failure"
        print(f"{scenario}: {outcome}, closest pass {closest:.3f}, largest miss {miss:.3f}")
        axes.plot(paths[..., 0], paths[..., 1], "C0", linewidth=1)
        axes.plot(*obstacle.T, "C3o", markersize=4)
        axes.plot(*SCENARIOS[scenario][2], "C2*", markersize=14)
        axes.set(title=scenario, xlim=(0, 1.05), ylim=(0, 1.05), aspect="equal")
    figure.savefig(picture, dpi=110)
    print(f"Drew {picture}.")
    sys.exit(not all(successes))


if __name__ == "__main__":
    main()
