"""Strikes uploads and every kind of job with a fault, and checks what comes out.

Every pair of fault and activity comes up in turn, in a random order and at a random moment. Work is *refused* where a
restore has taken back a part of it, and the cluster says so.
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from chaos import FAULTS
from faults import ACTIVITIES, activities


def endless_cases(arguments: argparse.Namespace) -> Iterator[tuple[str, str, int]]:
    """Yield all pairs of fault and activity again and again, shuffled each time, and a seed for each."""
    chance = random.Random(arguments.seed)
    pairs = list(itertools.product(arguments.fault or FAULTS, arguments.activity or ACTIVITIES))
    while True:
        for pair in chance.sample(pairs, len(pairs)):
            yield *pair, chance.getrandbits(32)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--skip", type=int, default=0, help="Leave out the first cases, to share a run out.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fault", action="append", choices=FAULTS, help="Default: all.")
    parser.add_argument("--activity", action="append", choices=ACTIVITIES, help="Default: all.")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    warnings.simplefilter("ignore", UserWarning)
    cases = itertools.islice(enumerate(endless_cases(arguments), 1), arguments.skip, arguments.faults)
    tally = Counter()
    with tempfile.TemporaryDirectory() as scratch, activities(Path(scratch)) as cluster:
        for number, (fault, activity, seed) in cases:
            started = time.monotonic()
            try:
                outcome = "refused" if cluster.survive(fault, activity, seed) else "survived"
            except Exception:
                traceback.print_exc()
                outcome = "FAILED"
            tally[outcome] += 1
            print(f"{number}. {fault} during {activity}: {outcome} in {time.monotonic() - started:.0f} s", flush=True)
    print(dict(tally))
    if tally["FAILED"]:
        sys.exit(1)


if __name__ == "__main__":
    main()
