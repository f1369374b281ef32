"""The Python API: `connect` to a cluster, `train`, and use the `Model`."""

from ..learning.programs.base import Figures
from ..schemas.errors import InputError, NotPermittedError, WarifuError
from ..tables.model import Model
from .api import Client, connect
from .jobs.federated import ArrayModel, FederatedJob
from .jobs.following import Job
from .jobs.handles import Progress
from .joining import join

__all__ = [
    "ArrayModel",
    "Client",
    "FederatedJob",
    "Figures",
    "InputError",
    "Job",
    "Model",
    "NotPermittedError",
    "Progress",
    "WarifuError",
    "connect",
    "join",
]
