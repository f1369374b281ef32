"""The options of a federated job, declared once for the command and the Python API."""

from typing import Annotated, Literal

from pydantic import Field

from ...schemas.federation import Age, Epochs, Fading, Gateways, Merges, Strategy
from ...schemas.jobs import Count, Rate, Seed
from ...schemas.options import Help, LayerSizes, Options

MERGING = "Merging"
_TRAINING = "At each gateway"
_MODEL = "The model, for tables"

_Fraction = Annotated[float, Field(gt=0, le=1)]


class FederatedOptions(Options):
    """What a user can choose about a federated job. `planning.plan` fills in what is None."""

    strategy: Annotated[Strategy, Help(MERGING, "NAME", "infemo (default), fedavg or co-op.")] = "infemo"
    merges: Annotated[
        Merges | None, Help(MERGING, "N", "Versions to make. Default: 60, more for co-op, up to 1,000 for linear.")
    ] = None
    fraction: Annotated[_Fraction | None, Help(MERGING, "C", "The share of the gateways in a merge. Default: 0.5.")] = (
        None
    )
    per_merge: Annotated[
        Gateways | None, Help(MERGING, "M", "The fewest gateways in a merge, at least 3. Default: 5.")
    ] = None
    least_age: Annotated[Age | None, Help(MERGING, "N", "Merges that a gateway sits out after its own.")] = None
    most_age: Annotated[Age | None, Help(MERGING, "N", "Merges after which work is outdated.")] = None
    deadline: Annotated[Rate | None, Help(MERGING, "T", "For a local job. InFeMo's default: 1.5 typical ones.")] = None

    epochs: Annotated[Epochs | None, Help(_TRAINING, "E", "Default: 5, fewer for many rows.")] = None
    batch_size: Annotated[Count, Help(_TRAINING, "B", "Default: 20.")] = 20
    learning_rate: Annotated[Rate | None, Help(_TRAINING, "R", "Default: by the model.")] = None
    rate_decay: Annotated[Fading, Help(_TRAINING, "D", "Divides the rate by 1 + D times the version.")] = 0.0

    learner: Annotated[Literal["mlp", "linear"] | None, Help(_MODEL, "NAME", "mlp (default) or linear.")] = None
    hidden: Annotated[LayerSizes | None, Help(_MODEL, "N[,N...]", "Default: 32.")] = None
    seed: Annotated[Seed, Help(_MODEL, "N", "Default: 0.")] = 0
