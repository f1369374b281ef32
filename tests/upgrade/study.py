"""A study with every kind of stored thing, and the questions that the release and today's code must answer alike.

`record_release.py` carries the study out under the release, and `test_stored_state.py` takes it up again.
"""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from command_line import run_command

USERS = {
    "north": "owner",
    "east": "owner",
    "south": "owner",
    "rita": "researcher",
    "uma": "researcher",
    "sam": "student",
    "gone": "owner",
}

CLASSIFY = "all.csv --target diagnosis --steps 20"
REGRESS = "all.csv --target width --steps 20"
CLUSTER = "all.csv --ignore diagnosis --clusters 3 --steps 5 --restarts 2"
SWARM = "--particles 3 --iterations 2"
SDCD = "numbers.csv --protocol sdcd --steps 40"

OPEN_JOBS = {
    "network": f"train {CLASSIFY} --hidden 4,3",
    "folds": f"train {CLASSIFY} --hidden 4 --folds 3",
    "patience": f"train {REGRESS} --hidden 4 --patience 30",
    "hpso": f"train {CLASSIFY} --search hpso {SWARM}",
    "logistic": f"train {CLASSIFY} --learner linear",
    "least-squares": f"train {REGRESS} --learner linear",
    "fuzzy": f"train {CLASSIFY} --learner fuzzy --rules 5",
    "kmeans": f"train {CLUSTER} --learner kmeans",
    "neural-gas": f"train {CLUSTER} --learner neural-gas",
    "pooled": "train warifu://north/patients warifu://east/patients --target diagnosis --steps 20 --hidden 4",
    "sdcd-network": f"train {SDCD} --target diagnosis",
    "sdcd-hpso": f"train {SDCD} --target diagnosis --search hpso {SWARM}",
    "sdcd-fuzzy": f"train {SDCD} --target width --ignore diagnosis --learner fuzzy",
    "sdcd-kmeans": f"train {SDCD} --ignore diagnosis --learner kmeans --clusters 3",
    "sdcd-neural-gas": f"train {SDCD} --ignore diagnosis --learner neural-gas --clusters 3",
    "infemo": "federate diagnosis --merges 3 --hidden 4",
    "fedavg": "federate diagnosis --merges 3 --learner linear --strategy fedavg",
    "co-op": "federate diagnosis --merges 6 --hidden 4 --strategy co-op",
}
"""Rita's jobs whose models she opened. Each is saved as NAME.safetensors."""

KEPT_JOBS = {
    "kept-network": f"train {CLASSIFY} --hidden 4",
    "kept-linear": f"train {REGRESS} --learner linear",
    "kept-grown-fuzzy": "train numbers.csv --target width --ignore diagnosis --learner fuzzy --steps 8 --stop-at 1e-9",
    "kept-kmeans": f"train {CLUSTER} --learner kmeans",
    "kept-under-a-grant": "train warifu://north/patients --target diagnosis --steps 20 --hidden 4",
}
"""Rita's jobs whose models stay in shares."""

PLAIN_JOBS = {
    "plain-network": f"train {CLASSIFY}",
    "plain-pso": "train all.csv --target diagnosis --search pso --iterations 30",
    "plain-linear": f"train {REGRESS} --learner linear",
    "plain-fuzzy": "train numbers.csv --target diagnosis --learner fuzzy --steps 20",
    "plain-kmeans": f"train {CLUSTER} --learner kmeans --same-units",
    "plain-neural-gas": f"train {CLUSTER} --learner neural-gas",
}
"""Jobs in floats, which leave only a model file."""

OTHER_FINISHED_JOBS = ["own-class", "failed", "cancelled", "predict"]

ITEMS = {
    "north/protocol.pdf": ("rita", "protocol.pdf"),
    "east/published.csv": ("sam", "east.csv"),
    "lab/notes.txt": ("east", "notes.txt"),
    "trial/plan.txt": ("sam", "plan.txt"),
    "gone/legacy.txt": ("rita", "legacy.txt"),
    "north/patients": ("north", "north.csv"),
    "east/patients": ("east", "east.csv"),
    "south/patients": ("south", "south.csv"),
}
"""For each stored file and secret table, a user who may fetch it and the file that it was made from."""

CLUSTER_QUESTIONS = {
    "users": ("admin", "user list --json"),
    "spaces": ("east", "space list --json"),
    "standing-approvals": ("east", "always --json"),
    "owners-inbox": ("north", "inbox --json"),
    "readers-inbox": ("rita", "inbox --json"),
    "owners-items": ("north", "data list --json"),
    "readers-items": ("rita", "data list --json"),
    "public-items": ("sam", "data list --json"),
    "owners-card": ("north", "data columns north/patients --json"),
    "readers-card-with-missing-targets": ("rita", "data columns east/patients --json"),
    "grants-given": ("north", "grant list --json"),
    "grants-received": ("rita", "grant list --json"),
    "jobs": ("rita", "job list --json"),
    "jobs-as-a-table": ("rita", "job list"),
    "versions-of-a-table": ("rita", "job versions {infemo} --json"),
    "versions-of-a-class": ("rita", "job versions {own-class} --json"),
    **{
        f"result-of-{name}": ("rita", f"job wait {{{name}}} --json")
        for name in [*OPEN_JOBS, *KEPT_JOBS, *OTHER_FINISHED_JOBS]
    },
}
"""Who asks, and a command that changes nothing. A name in braces stands for that job's id."""

FILE_QUESTIONS = {
    **{f"predict-{name}": f"predict {name}.safetensors new.csv --json" for name in [*OPEN_JOBS, *PLAIN_JOBS]},
    **{f"rules-{name}": f"rules {name}.safetensors --json" for name in ("fuzzy", "sdcd-fuzzy", "plain-fuzzy")},
}
"""Commands that need only a model file."""


@dataclass(frozen=True)
class Terminal:
    """Runs commands in the study's folder, as any user."""

    folder: Path
    cluster: Path | None = None
    """The folder with the parties and the profiles."""

    def attempt(self, user, line):
        """Run a command as a user, or without a profile if that is None."""
        profile = ["--profile", self.cluster / user] if user else []
        return run_command([*profile, *shlex.split(line)], self.folder)

    def run(self, user, line, status=0):
        """Run a command, and check its exit status."""
        done = self.attempt(user, line)
        assert done.returncode == status, f"{line}\n{done.stderr}"
        return done

    def value(self, user, line):
        """Return what a command prints with --json."""
        return json.loads(self.run(user, f"{line} --json").stdout)

    def answer(self, user, line):
        """Return a command's exit status, its output and, if it failed, its error."""
        done = self.attempt(user, line)
        error = done.stderr.splitlines()[-1] if done.returncode else None
        return {"status": done.returncode, "output": done.stdout, "error": error}

    def cluster_answers(self, job_ids):
        """Return the answer to each of `CLUSTER_QUESTIONS`."""
        return {name: self.answer(user, line.format_map(job_ids)) for name, (user, line) in CLUSTER_QUESTIONS.items()}

    def entry(self, user, kind, subject):
        """Return the id of the one entry in a user's inbox that is of this kind and names this item."""
        inbox = self.value(user, "inbox")
        (found,) = [entry for entry in inbox if entry["kind"] == kind and subject in entry["subject"] + entry["text"]]
        return found["id"]
