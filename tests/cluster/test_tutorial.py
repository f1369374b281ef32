"""Follows the tutorial's commands over real RabbitMQ, from the exports to the report."""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.slow

SIMULATED_HAZARD_RATIOS = {"I(age / 10)": 2, "sex[T.M]": 1.4, "log2(creatinine)": 2**0.8}


def test_tutorial(profile, repository, tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (repository / "docs" / "tutorial.md").read_text(), re.DOTALL)
    (starts_cluster,) = [block for block in blocks if "warifu up" in block]
    script = "".join(block for block in blocks if block != starts_cluster)
    script = script.replace("cluster/admin", str(profile)).replace("cp -r ", f"cp -r {repository}/")
    script += "warifu --profile rita job wait $job --json > report.json\n"
    script += "warifu --profile rita job wait $linked --json > linked.json"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    folder = tmp_path / "my-study"
    for name in ("rehearsal.html", "report.html"):
        assert (folder / name).read_text().count("<img") == 3
    cox = json.loads((folder / "report.json").read_text())["analyses"][2]
    terms = pd.DataFrame(cox["terms"]).set_index("term")
    for term, ratio in SIMULATED_HAZARD_RATIOS.items():
        assert terms.conf_low[term] < math.log(ratio) < terms.conf_high[term]

    linked = json.loads((folder / "linked.json").read_text())
    term = pd.DataFrame(linked["terms"]).set_index("term").loc["log2(creatinine)"]
    assert term.conf_low < math.log(4) < term.conf_high
    assert linked["matches"][0]["rows"] == (pd.read_csv(folder / "dialysis.csv").patient_id < 900_000).sum()
