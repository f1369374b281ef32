"""Adds the job in `sort_keys.py` to every warifu that has this folder on its PYTHONPATH."""

from pathlib import Path

from warifu.learning import programs
from warifu.learning.programs import registry

programs.__path__.append(str(Path(__file__).parent))
registry._ADDED_ANALYSES.append("sort_keys:SortKeys")
