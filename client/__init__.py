"""The Python API: `connect` to a cluster, `train` a `Model`, or run a `study`."""

from ..learning.programs.base import Figures
from ..learning.statistics.results import Result
from ..schemas.errors import InputError, NotPermittedError, WarifuError
from ..tables.model import Model
from ..tables.studies.charts import plot
from ..tables.studies.report import StudyReport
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
    "Result",
    "StudyReport",
    "WarifuError",
    "connect",
    "join",
    "plot",
]
