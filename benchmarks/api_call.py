"""Does one thing through the Python API, as a user's script would, under any installation since the first release.

    python api_call.py train|predict|add SETTINGS_AS_JSON

`train` prints the seconds from submission to the result, and the rounds.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from warifu.client import Client, connect


def train(client: Client, data: str, out: str, **options: Any) -> None:
    started = time.perf_counter()
    model = client.train(data, **options).result()
    seconds = time.perf_counter() - started
    model.save(out)
    print(json.dumps({"seconds": seconds, "rounds": model.report.rounds}))


def predict(client: Client, model: str, data: str, out: str) -> None:
    np.save(out, client.load(model).predict(data))


def add(client: Client, data: str, name: str) -> None:
    client.data.add(Path(data), name, secret=True)


def main() -> None:
    action = {"train": train, "predict": predict, "add": add}[sys.argv[1]]
    settings = json.loads(sys.argv[2])
    with connect(settings.pop("profile", None)) as client:
        action(client, **settings)


if __name__ == "__main__":
    main()
