"""The fuzzy paper's control problem, trained on shares: steer around an obstacle and arrive at a goal.

It prints the rules that steer most and draws the paths. The paper does not give its training data, so a simple
steering law stands in for it.
"""

import argparse
import itertools
import os
import sys

import numpy as np
from matplotlib.figure import Figure

from warifu.client import Model, connect
from warifu.tables.explaining import rules

STEPS, STRIDE = 50, 0.02
CLEARANCE = 0.05
"""Every path must stay this far from the obstacle, and end this near the goal."""

# The obstacle's first place, its move at each step, and the goal.
SCENARIOS = {
    "As in training": ((0.5, 0.5), (0, 0), (1, 0.5)),
    "Both moved": ((0.4, 0.4), (0, 0), (1, 0.6)),
    "Moving obstacle": ((0.3, 1.0), (0.01, -0.02), (1, 0.6)),
}
INPUTS = ["obstacle distance", "obstacle angle", "goal distance", "goal angle"]


def training_table() -> dict[str, np.ndarray]:
    levels = [
        (0.05, 0.15, 0.25, 0.45, 0.7),
        (-0.75, -0.25, 0.25, 0.75),
        (0.1, 0.45, 0.8, 1.15),
        (-0.8, -0.4, 0, 0.4, 0.8),
    ]
    distance, angle, _, goal_angle = columns = np.array(list(itertools.product(*levels))).T
    danger = np.exp(-np.square(distance / 0.13))
    return dict(zip(INPUTS, columns, strict=True)) | {
        "steering": 3 * danger * np.sign(angle) - 4 * (1 - danger) * goal_angle
    }


def sighting(places: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    """The distance, and the angle in quarter turns. It is positive above the target."""
    across, up = (places - target).T
    return [np.hypot(across, up), np.arctan2(up, np.abs(across)) / (np.pi / 2)]


def drive(model: Model, scenario: str) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The nine paths, the obstacle's, the closest pass and the largest miss of the goal."""
    first, move, goal = map(np.array, SCENARIOS[scenario])
    obstacle = first + move * np.arange(STEPS + 1)[:, None]
    paths = [np.column_stack([np.zeros(9), np.linspace(0.1, 0.9, 9)])]
    for step in range(STEPS):
        seen = sighting(paths[-1], obstacle[step]) + sighting(paths[-1], goal)
        steering = model.predict(dict(zip(INPUTS, seen, strict=True)))
        paths.append(paths[-1] + STRIDE * np.column_stack([np.ones(9), steering]))
    closest = np.linalg.norm(paths - obstacle[:, None], axis=-1).min()
    return np.array(paths), obstacle, closest, np.linalg.norm(paths[-1] - goal, axis=-1).max()


def train(protocol: str = "secure", seed: int = 0) -> Model:
    with connect(os.environ.get("WARIFU_PROFILE")) as client:
        # The data is symmetric, so only the noise of the batches decides the side for a start aimed dead ahead.
        return client.train(
            training_table(), "steering", learner="fuzzy", steps=400, protocol=protocol, seed=seed
        ).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="obstacle_avoidance.png")
    picture, model, successes = parser.parse_args().plot, train(), []
    for rule in sorted(rules(model)[:-1], key=lambda rule: -rule.share * abs(float(rule.answer)))[:8]:
        print(f"If {', '.join(condition.words for condition in rule.conditions)}: steer by {rule.answer:+.2f}")
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    for axes, scenario in zip(figure.subplots(1, 3), SCENARIOS, strict=True):
        paths, obstacle, closest, miss = drive(model, scenario)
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
