"""The disclosure limits on exact jobs that use other people's tables.

Exact results can be subtracted from each other, so the protection is each owner's yes to each job. These limits stop
accidents. Each program and each learner adds its own.
"""

from ...schemas.errors import NotPermittedError
from ...schemas.wording import phrase

MIN_GROUP_ROWS = 5
"""No category, class or centre of fewer rows is released."""
MIN_BATCH_ROWS = 10
MIN_STEPS = 20
MIN_TABLE_ROWS = 20


def disclosure_error(rule: str, field: str | None = None) -> NotPermittedError:
    """Return the error for a job that breaks a rule, which is given without its full stop."""
    return NotPermittedError(phrase("{}, where other people's rows are used.", rule), field=field)
