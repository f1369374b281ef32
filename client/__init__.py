"""The producer API: `connect` to a cluster, `train`, and use the `Model`."""

from ..schemas.errors import InputError, NotPermittedError, WarifuError
from ..tables.model import Model
from .api import Client, connect
from .jobs import Job, Progress
from .people import join

__all__ = ["Client", "InputError", "Job", "Model", "NotPermittedError", "Progress", "WarifuError", "connect", "join"]
