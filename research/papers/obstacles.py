"""The fuzzy paper's control problem: steer around an obstacle and arrive at a goal.

The paper does not give its training data, so a simple steering law stands in for it.
"""

import itertools
from collections.abc import Callable

import numpy as np

DOMAINS = np.array([[0, -1, 0, -1], [0.75, 1, 1.2, 1]])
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


def drive(
    steer: Callable[[dict[str, np.ndarray]], np.ndarray], scenario: str
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The nine paths, the obstacle's, the closest pass and the largest miss of the goal."""
    first, move, goal = map(np.array, SCENARIOS[scenario])
    obstacle = first + move * np.arange(STEPS + 1)[:, None]
    paths = [np.column_stack([np.zeros(9), np.linspace(0.1, 0.9, 9)])]
    for step in range(STEPS):
        seen = sighting(paths[-1], obstacle[step]) + sighting(paths[-1], goal)
        steering = steer(dict(zip(INPUTS, seen, strict=True)))
        paths.append(paths[-1] + STRIDE * np.column_stack([np.ones(9), steering]))
    closest = np.linalg.norm(paths - obstacle[:, None], axis=-1).min()
    return np.array(paths), obstacle, closest, np.linalg.norm(paths[-1] - goal, axis=-1).max()


def succeeds(steer: Callable[[dict[str, np.ndarray]], np.ndarray], scenario: str) -> bool:
    *_, closest, miss = drive(steer, scenario)
    return bool(closest >= CLEARANCE >= miss)
