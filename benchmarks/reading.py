"""Times reading and encoding a large CSV file, each run in a process of its own.

    python benchmarks/reading.py [--rows N] [--decimals N] [--against PYTHON]

`--against` names the interpreter of another installation, such as the last release, to time on the same file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

# The peak is read from /proc, since `ru_maxrss` would include that of the process that wrote the file.
_RUN = """
import json, re, sys, time
from warifu.tables.encoding import encode_table
wall, cpu = time.perf_counter(), time.process_time()
table = encode_table(sys.argv[1], "outcome")
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps({"wall": wall, "cpu": cpu, "peak": peak, "shape": table.matrix.shape}))
"""


def write_table(path: Path, rows: int, decimals: int) -> None:
    """Write 30 columns: measures, some with gaps, counts, categories and a class."""
    random = np.random.default_rng(0)
    columns = {f"measure{n}": pa.array(random.normal(50, 20, rows).round(decimals)) for n in range(20)}
    for n in range(2):
        columns[f"lab{n}"] = pa.array(random.lognormal(size=rows).round(2), mask=random.random(rows) < 0.1)
    columns |= {f"count{n}": pa.array(random.poisson(30, rows)) for n in range(5)}
    for name, levels in {"sex": ["F", "M"], "ward": ["east", "west", "north"], "outcome": ["ill", "well"]}.items():
        columns[name] = pa.array(levels).take(random.integers(len(levels), size=rows))
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure(python: str, path: Path) -> dict[str, float]:
    """Return the seconds and the peak memory that an installation takes."""
    own_path = {} if python == sys.executable else {"PYTHONPATH": ""}
    command = [python, "-c", _RUN, str(path)]
    done = subprocess.run(command, env=os.environ | own_path, cwd=path.parent, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--decimals", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", metavar="PYTHON")
    arguments = parser.parse_args()
    pythons = {"this": sys.executable} | ({"other": arguments.against} if arguments.against else {})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        write_table(path, arguments.rows, arguments.decimals)
        print(f"{arguments.rows:,} rows by 30 columns, {path.stat().st_size / 1e6:.0f} MB")
        # They take turns, so that a busy spell of the machine slows both.
        runs = [{name: measure(python, path) for name, python in pythons.items()} for _ in range(arguments.repeats)]
    medians = {}
    for name in pythons:
        wall, cpu, peak = (np.median([run[name][key] for run in runs]) for key in ("wall", "cpu", "peak"))
        medians[name] = np.array([wall, cpu])
        print(f"{name:6}{wall:7.2f} s{cpu:7.2f} s of CPU{peak / 1e6:6.0f} MB at the peak")
    if arguments.against:
        wall_ratio, cpu_ratio = medians["other"] / medians["this"]
        print(f"This one is {wall_ratio:.1f} times faster, and takes {cpu_ratio:.1f} times less CPU.")


if __name__ == "__main__":
    main()
