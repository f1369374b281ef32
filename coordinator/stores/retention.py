"""How long the coordinator keeps things that nobody acts on."""

import time

UPLOAD_SECONDS = 3600
"""An upload that is silent for this long has been abandoned."""
COPY_DAYS = 7
"""How long a user may take to keep a copy of a deleted file."""
QUESTION_DAYS = 30
"""How long a question waits for its answer, and a notice stays in the inbox."""
JOB_DAYS = 90
"""How long a job and its result are kept after its end."""

_SECONDS_PER_DAY = 86400


def days_ago(days: float) -> float:
    """Return the Unix time of this many days ago."""
    return time.time() - days * _SECONDS_PER_DAY
