"""The figures that the papers print, and how near to one a result must come."""

# The columns of the tables: equations' numbers, or data sets.
FUNCTIONS_IX = (24, 25, 26, 27)
FUNCTIONS_IV = (19, 20, 21, 22)
DATA_SETS = ("iris", "wine", "sonar", "bcw")

PRINTED: dict[str, dict[str, dict[str, tuple[float, ...]]]] = {
    "IX": {
        "BP": {"learn": (1.40, 4.22, 10.82, 39.55), "test": (2.33, 13.33, 23.05, 88.75)},
        "BP, divided": {"learn": (3.39, 9.59, 21.26, 64.32), "test": (10.57, 16.92, 48.24, 186.0)},
        "HPSO": {"learn": (0.99, 2.93, 4.07, 9.10), "test": (2.88, 10.79, 13.31, 40.79)},
        "HPSO, divided": {"learn": (0.64, 2.84, 4.34, 9.72), "test": (6.57, 11.32, 12.79, 75.96)},
    },
    "XI": {
        "BP": {"learn": (3.58, 1.91, 1.22, 2.33), "test": (3.83, 5.06, 16.88, 2.91)},
        "BP, divided": {"learn": (3.59, 3.39, 1.97, 2.26), "test": (3.87, 5.61, 18.62, 2.95)},
        "HPSO": {"learn": (3.44, 0.71, 0.23, 1.60), "test": (3.60, 4.08, 15.93, 3.58)},
        "HPSO, divided": {"learn": (2.62, 0.37, 0.31, 0.96), "test": (4.47, 4.89, 19.17, 4.01)},
    },
    "XIII": {
        "NG": {"impurity": (4.1, 7.0, 45.0, 3.7), "mse": (0.006449, 0.047623, 0.691680, 0.145834)},
        "NG, divided": {"impurity": (4.0, 7.0, 45.1, 3.6), "mse": (0.006432, 0.047729, 0.693154, 0.146063)},
        "HPSO": {"impurity": (4.1, 6.9, 45.2, 3.7), "mse": (0.006421, 0.047698, 0.692082, 0.146119)},
        "HPSO, divided": {"impurity": (4.0, 6.7, 45.3, 3.8), "mse": (0.006344, 0.047155, 0.682860, 0.143236)},
    },
    "XIV": {
        "k-means": {"impurity": (4.9, 7.4, 45.6, 4.0), "mse": (0.019855, 0.146691, 1.415555, 0.296711)},
        "k-means, divided": {"impurity": (4.6, 7.6, 45.6, 4.2), "mse": (0.019779, 0.146762, 1.418258, 0.296943)},
        "HPSO": {"impurity": (4.4, 7.4, 44.3, 4.0), "mse": (0.019800, 0.146310, 1.431822, 0.297036)},
        "HPSO, divided": {"impurity": (4.0, 6.9, 45.3, 3.9), "mse": (0.019121, 0.143253, 1.383543, 0.288883)},
    },
    "IV": {
        "conventional": {"learn": (0.10,) * 4, "test": (2.35, 2.09, 1.73, 2.99)},
        "m = 3": {"learn": (0.10,) * 4, "test": (3.74, 3.64, 3.68, 4.39)},
        "m = 10": {"learn": (0.10,) * 4, "test": (3.62, 3.77, 3.49, 4.14)},
    },
}
"""Each column's figure, by table, method and measure. Table IV is the fuzzy paper's, and the rest the HPSO paper's."""

CLUSTERING_SAMPLES = {"iris": 15_000, "wine": 18_000, "sonar": 21_000, "bcw": 70_000}
"""How many records the paper's clustering trains on, from its Table XII."""
THRESHOLDS = {"iris": 0.03, "wine": 0.03, "sonar": 0.04, "bcw": 0.04}
"""The training error at which Table XI's networks stop."""

_FUNCTIONS = {"IX": FUNCTIONS_IX, "IV": FUNCTIONS_IV}
_MAX_FUNCTION_ERROR_RATIO = 2.5
_MAX_CLUSTER_ERROR_RATIO = 1.12
_MAX_EXTRA_PERCENTAGE_POINTS = 3


def column_name(column: int | str) -> str:
    """Return the heading of a column."""
    return column if isinstance(column, str) else f"Eq. {column}"


def printed(table: str, method: str, measure: str, column: int | str) -> float | None:
    """Return the paper's figure for a cell, or None if it has no such row."""
    figures = PRINTED.get(table, {}).get(method, {}).get(measure)
    if not figures:
        return None
    columns: tuple[int | str, ...] = _FUNCTIONS.get(table, DATA_SETS)
    return figures[columns.index(column)]


def limit(table: str, measure: str, figure: float) -> float:
    """Return the largest error that still counts as reproducing a printed figure."""
    if table in _FUNCTIONS:
        return _MAX_FUNCTION_ERROR_RATIO * figure
    if measure == "mse":
        return _MAX_CLUSTER_ERROR_RATIO * figure
    return figure + _MAX_EXTRA_PERCENTAGE_POINTS
