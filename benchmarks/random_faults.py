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
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
from faults import ACTIVITIES, VICTIMS, chaos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments, pairs, tally = parser.parse_args(), list(itertools.product(VICTIMS, ACTIVITIES)), Counter()
    chance = random.Random(arguments.seed)
    rounds = itertools.chain.from_iterable(chance.sample(pairs, len(pairs)) for _ in itertools.count())
    with tempfile.TemporaryDirectory() as scratch, chaos(Path(scratch)) as cluster:
        for number, (victim, activity) in enumerate(itertools.islice(rounds, arguments.faults), 1):
            started, outcome = time.monotonic(), "survived"
            try:
                cluster.survive(victim, activity, chance.getrandbits(32))
            except Exception:
                outcome = "FAILED"
                traceback.print_exc()
            tally[outcome] += 1
            print(f"{number}. {victim} during {activity}: {outcome} in {time.monotonic() - started:.0f} s", flush=True)
    print(dict(tally))
    sys.exit(bool(tally["FAILED"]))


if __name__ == "__main__":
    main()
