"""Kills a party, RabbitMQ or Redis, or cuts a connection, during an upload or a job, and checks what comes out.

Every pair of victim and activity comes up in turn, in a random order and at a random moment.
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from faults import ACTIVITIES, VICTIMS, chaos


def endless_faults(chance: random.Random) -> Iterator[tuple[str, str]]:
    """Yield all pairs of victim and activity again and again, shuffled each time."""
    pairs = list(itertools.product(VICTIMS, ACTIVITIES))
    while True:
        yield from chance.sample(pairs, len(pairs))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    chance = random.Random(arguments.seed)
    faults = itertools.islice(endless_faults(chance), arguments.faults)
    tally = Counter()
    with tempfile.TemporaryDirectory() as scratch, chaos(Path(scratch)) as cluster:
        for number, (victim, activity) in enumerate(faults, 1):
            started = time.monotonic()
            try:
                cluster.survive(victim, activity, seed=chance.getrandbits(32))
                outcome = "survived"
            except Exception:
                traceback.print_exc()
                outcome = "FAILED"
            tally[outcome] += 1
            print(f"{number}. {victim} during {activity}: {outcome} in {time.monotonic() - started:.0f} s", flush=True)
    print(dict(tally))
    if tally["FAILED"]:
        sys.exit(1)


if __name__ == "__main__":
    main()
