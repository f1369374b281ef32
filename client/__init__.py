"""The producer API: `connect` to a cluster, `train`, and use the `Model`."""

from ..schemas.errors import InputError, NotPermittedError, WarifuError
from ..tables.model import Model
from .api import Client, connect
from .jobs.federated import ArrayModel, FederatedJob
from .jobs.following import Job, Progress
from .joining import join

__all__ = [
    "ArrayModel",
    "Client",
    "FederatedJob",
    "InputError",
    "Job",
    "Model",
    "NotPermittedError",
    "Progress",
    "WarifuError",
    "connect",
    "join",
]
