"""Runs a command, and prints its seconds, its CPU seconds and its peak memory in MB, as JSON.

Linux counts a parent's memory towards its child's peak, so a benchmark starts its commands through this small process.
"""

import json
import resource
import subprocess
import sys
import time


def main() -> None:
    started = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = usage.ru_utime + usage.ru_stime
    print(json.dumps({"seconds": seconds, "cpu": cpu, "peak": usage.ru_maxrss * 1024 / 1e6}))
    sys.exit(status)


if __name__ == "__main__":
    main()
