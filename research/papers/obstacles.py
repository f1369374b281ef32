"""The fuzzy paper's control problem: steer around an obstacle and arrive at a goal.

Nine robots start at the left edge of the unit square and move right at a steady pace. A model sees how far away the
obstacle and the goal are, and at what angles, and chooses the slope of the next move.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Point = tuple[float, float]
Steer = Callable[[dict[str, np.ndarray]], np.ndarray]
"""Takes a table of `INPUTS` with a row for each robot, and returns their slopes."""


class Course(NamedTuple):
    """Where the obstacle and the goal are."""

    obstacle: Point
    obstacle_move: Point
    """How far the obstacle moves at each step."""
    goal: Point


class Drive(NamedTuple):
    """What came of steering the robots over a course."""

    paths: np.ndarray
    """The robots' places, as [steps, robots, 2]."""
    obstacle_path: np.ndarray
    closest_pass: float
    """The least distance between any robot and the obstacle."""
    largest_miss: float
    """The greatest distance between the goal and a robot's last place."""

    @property
    def succeeded(self) -> bool:
        return bool(self.closest_pass >= CLEARANCE >= self.largest_miss)


SCENARIOS = {
    "As in training": Course(obstacle=(0.5, 0.5), obstacle_move=(0, 0), goal=(1, 0.5)),
    "Both moved": Course(obstacle=(0.4, 0.4), obstacle_move=(0, 0), goal=(1, 0.6)),
    "Moving obstacle": Course(obstacle=(0.3, 1.0), obstacle_move=(0.01, -0.02), goal=(1, 0.6)),
}
INPUTS = ["obstacle distance", "obstacle angle", "goal distance", "goal angle"]
DOMAINS = np.array([[0, -1, 0, -1], [0.75, 1, 1.2, 1]])
"""The lowest and the highest value of each input."""
CLEARANCE = 0.05
"""Every path must stay this far from the obstacle, and end this near the goal."""

_ROBOTS = 9
_STEPS = 50
_STRIDE = 0.02


def training_table() -> dict[str, np.ndarray]:
    """Return a grid of inputs, with the right "steering" for each row.

    The paper does not give its training data, so a simple law stands in: turn away from an obstacle that is near,
    and otherwise towards the goal.
    """
    levels = [
        (0.05, 0.15, 0.25, 0.45, 0.7),
        (-0.75, -0.25, 0.25, 0.75),
        (0.1, 0.45, 0.8, 1.15),
        (-0.8, -0.4, 0, 0.4, 0.8),
    ]
    grid = np.array(list(itertools.product(*levels)))
    table = dict(zip(INPUTS, grid.T, strict=True))
    danger = np.exp(-np.square(table["obstacle distance"] / 0.13))
    table["steering"] = 3 * danger * np.sign(table["obstacle angle"]) - 4 * (1 - danger) * table["goal angle"]
    return table


def drive(steer: Steer, scenario: str) -> Drive:
    """Steer the robots over one of the `SCENARIOS`."""
    course = SCENARIOS[scenario]
    goal = np.array(course.goal)
    obstacle_path = np.array(course.obstacle) + np.array(course.obstacle_move) * np.arange(_STEPS + 1)[:, None]
    places = [np.column_stack([np.zeros(_ROBOTS), np.linspace(0.1, 0.9, _ROBOTS)])]
    for obstacle in obstacle_path[:-1]:
        seen = [*_distance_and_angle(places[-1], obstacle), *_distance_and_angle(places[-1], goal)]
        slopes = steer(dict(zip(INPUTS, seen, strict=True)))
        places.append(places[-1] + _STRIDE * np.column_stack([np.ones(_ROBOTS), slopes]))
    paths = np.array(places)
    closest_pass = np.linalg.norm(paths - obstacle_path[:, None], axis=-1).min()
    largest_miss = np.linalg.norm(paths[-1] - goal, axis=-1).max()
    return Drive(paths, obstacle_path, closest_pass, largest_miss)


def _distance_and_angle(places: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how each place lies to a target. The angle is in quarter turns, and positive above the target."""
    across, up = (places - target).T
    return np.hypot(across, up), np.arctan2(up, np.abs(across)) / (np.pi / 2)
