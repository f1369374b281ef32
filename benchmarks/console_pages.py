"""Times the console's start, and its list pages on a real cluster with 1,000 items each.

With WARIFU_SCREENSHOTS set to a folder, it leaves a picture of each page there.
"""

import argparse
import statistics
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from warifu.client import Client, connect, join
from warifu.console.practice import made_up_patients

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from browsing import Visitor, chromium, console_process
from servers import private_rabbit, running_cluster

PAGES = ["", "tables", "inbox", "jobs", "log", "users", "new/glm"]
REQUESTS = 9


def seconds_to_fetch(address: str) -> tuple[float, str]:
    """Return how long a page took, and the address that it came from in the end."""
    started = time.perf_counter()
    with urllib.request.urlopen(address) as response:
        response.read()
        return time.perf_counter() - started, response.url


def time_start(name: str, profile: Path | None) -> None:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        with console_process(profile) as address:
            while "/as/" not in seconds_to_fetch(address)[1]:
                time.sleep(0.05)
            times.append(time.perf_counter() - started)
    print(f"From the command to the overview, {name}: {statistics.median(times):.2f} s", flush=True)


def fill(admin: Client, ann: Client, items: int) -> None:
    """Give the admin this many tables, jobs, entries in the inbox, and invited users."""
    rows = made_up_patients(0, 40)

    def add(number: int) -> None:
        path = ann.data.add(rows.slice(number % 10), f"ann/cohort-{number:04}", secret=True).path
        ann.data.share(path, "admin")
        admin.users.invite(f"user-{number:04}", "researcher")
        job = admin.describe(f"warifu://{path}", columns=["age"])
        entry = next(each for each in ann.inbox.list() if each.subject == path)
        ann.inbox.reject(entry.id, f"Job {job.id} is only a trial.")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(items)))
    print(f"{len(admin.data.list())} tables, {len(admin.jobs())} jobs, {len(admin.inbox.list())} entries", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1000)
    items = parser.parse_args().items
    time_start("for practice", None)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(private_rabbit(folder / "rabbit"))
        profile = stack.enter_context(running_cluster(folder / "cluster", broker))
        admin = stack.enter_context(connect(profile))
        join(folder / "ann", admin.users.invite("ann", "owner"))
        fill(admin, stack.enter_context(connect(folder / "ann")), items)
        time_start("with a profile", profile)
        address = stack.enter_context(console_process(profile))
        for page in PAGES:
            times = [1000 * seconds_to_fetch(f"{address}as/admin/{page}")[0] for _ in range(REQUESTS)]
            print(f"/{page}: {statistics.median(times):.0f} ms, and {times[0]:.0f} ms the first time", flush=True)
        visitor = stack.enter_context(closing(Visitor(stack.enter_context(chromium()), address)))
        for page in PAGES:
            visitor.open("admin", page)
            visitor.inspect(f"many-{page.replace('/', '-')}")


if __name__ == "__main__":
    main()
