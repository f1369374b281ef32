"""The forms that start a single analysis or a model, and the one that cancels a job."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...client import Model
from ...learning.federated.options import FederatedOptions
from ...learning.learners.options import MODEL
from ...learning.learners.registry import learners
from ...learning.privacy.options import Privacy
from ...learning.programs.train import Train
from ...learning.statistics.registry import STATISTICS, statistic_named
from ...schemas.errors import InputError
from ...schemas.wording import worded
from ...tables.linking.options import Joining
from ...tables.pooling.options import Pooling
from ...tables.pooling.storing import ColumnOptions
from ...tables.reading.options import Reading
from .base import Form, Outcome, Submission
from .fields import ARGUMENT, NO_FLAG, Field, FileName, Typed, fields_of, for_console

TABLES = "Tables"
ANALYSIS = "The analysis"
OPEN_GROUPS = ("", TABLES, ANALYSIS, MODEL, "Privacy")
OWN_FILES = "Files of your own"
_COLUMNS = "Columns"


def _table_fields() -> dict[str, Field]:
    stored = Field("tables", "checks", "Stored tables", "Several are pooled.", TABLES, flag=ARGUMENT)
    files = Field("files", "files", "Files", "They leave this machine only as shares.", OWN_FILES, flag=ARGUMENT)
    return {"tables": stored, "files": files}


def _further_fields() -> dict[str, Field]:
    """Return the fields that every job on tables has after its own."""
    joining = fields_of(Joining.model_fields)
    for name in ("join", "left_join"):
        joining[name] = joining[name].but(kind="checks", help=joining[name].help.removesuffix(" One a line."))
    joining["sites_differ"] = joining["sites_differ"].but(group=_COLUMNS)
    reading = fields_of(Reading.model_fields, OWN_FILES)
    reading["columns"] = reading["columns"].but(group=_COLUMNS)
    return fields_of(Privacy.model_fields) | fields_of(ColumnOptions.model_fields, _COLUMNS) | joining | reading


def fields_on_tables(own: dict[str, Field]) -> list[Field]:
    """Return a job's own fields, between those for its tables and those that all jobs have."""
    return list((_table_fields() | own | _further_fields() | own).values())


def analysis_fields(kind: str) -> dict[str, Field]:
    """Return the fields of one analysis, with the filter last."""
    fields = fields_of(statistic_named(kind).options.offered())
    fields["where"] = fields.pop("where")
    if kind == "evaluate":
        trained = Field("trained", "choice", "Model", "One that you have trained.", ANALYSIS, flag=NO_FLAG)
        file = Field("model", "file", "Or a model's file", "A .safetensors file.", ANALYSIS, flag=ARGUMENT)
        return {"trained": trained, "model": file} | fields
    return fields


def _training_fields() -> dict[str, Field]:
    fields = fields_of(Train.declared_options())
    for name, field in fields.items():
        takers = tuple(kind.name for kind in learners().values() if name in kind.options.model_fields)
        fields[name] = field.but(learners=takers, required=False)
    fields["learner"] = fields["learner"].but(
        kind="choice", choices=tuple(learners()), help="Default: a neural network."
    )
    fields["where"] = fields.pop("where").but(group=MODEL)
    fields["task"] = fields["task"].but(group="Learning")
    fields["keep_shared"] = fields["keep_shared"].but(group="Privacy")
    target = Field("target", help="The column to predict. Clusters have none.", group=MODEL, names_column=True)
    return {"target": target} | fields


def take_tables(keywords: dict[str, Any]) -> list[Any]:
    """Remove the stored tables and the files from a form's keywords, and return them."""
    tables = [*keywords.pop("tables", ()), *keywords.pop("files", ())]
    if not tables:
        raise InputError("The job has no table.", field="tables", remedy="Tick one, or add a file of your own.")
    return tables


def take_model(sent: Submission, keywords: dict[str, Any], prefix: str = "") -> Model:
    """Remove the choice of a model from an evaluation's keywords, and return that model."""
    job_id, file = keywords.pop("trained", None), keywords.pop("model", None)
    if bool(job_id) == bool(file):
        remedy = "Choose either a job or a file."
        raise InputError("An evaluation needs one model.", field=f"{prefix}trained", remedy=remedy)
    return sent.user.result_of(job_id) if job_id else Model.load(file)


def started(job: Any, warnings: Sequence[str] = ()) -> Outcome:
    """Return the way to a new job's page, which then shows how its tables were read."""
    texts = [worded(warning, for_console) for warning in warnings]
    return Outcome("Submitted.", "jobs.job", {"job_id": job.id}, texts, shown=job.summary)


def _analyse(kind: str, sent: Submission) -> Outcome:
    keywords = sent.keywords
    tables = take_tables(keywords)
    if kind == "evaluate":
        return started(sent.user.actor().evaluate(take_model(sent, keywords), tables, **keywords))
    return started(sent.user.actor().submit(kind, tables, **keywords))


def _train(sent: Submission) -> Outcome:
    warnings: list[str] = []
    tables = take_tables(sent.keywords)
    return started(sent.user.actor().train(tables, warn=warnings.append, **sent.keywords), warnings)


def _federate(sent: Submission) -> Outcome:
    warnings: list[str] = []
    return started(sent.user.actor().federate(warn=warnings.append, **sent.keywords), warnings)


def _cancel(sent: Submission) -> Outcome:
    status = sent.user.actor().handle(sent.keywords["job"]).cancel()
    return Outcome(f"Job {status.id} is {status.state}.")


class _Evaluation(Form):
    """The command takes its model first, and only from a file."""

    def command_line(self, typed: Typed, profile: str | None, file_name: FileName) -> str:
        named = typed.copy()
        named.setlist("model", typed.getlist("model") if typed.get("model") else [model_file(typed.get("trained", ""))])
        by_model = sorted(self.fields, key=lambda field: field.keyword != "model")
        return Form.command_line(replace(self, fields=by_model), named, profile, file_name)


def model_file(job_id: str) -> str:
    """Return the name under which a job's model is downloaded."""
    return f"{job_id or 'MODEL'}.safetensors"


def _analysis_form(kind: str) -> Form:
    form = _Evaluation if kind == "evaluate" else Form
    return form(kind, kind, "Submit", fields_on_tables(analysis_fields(kind)), partial(_analyse, kind), OPEN_GROUPS)


_FEDERATED = [
    Field("task", help="The name under which the gateways offer it.", required=True, flag=ARGUMENT),
    *fields_of(Privacy.model_fields).values(),
    *fields_of(FederatedOptions.model_fields).values(),
    *fields_of({"ignore": ColumnOptions.model_fields["ignore"]} | Pooling.model_fields, _COLUMNS).values(),
]

FORMS = [
    *map(_analysis_form, STATISTICS),
    Form("train", "train", "Submit", fields_on_tables(_training_fields()), _train, OPEN_GROUPS),
    Form("federate", "federate", "Submit", _FEDERATED, _federate, (*OPEN_GROUPS, "The model, for tables")),
    Form("cancel", "job cancel", "Cancel the job", [Field("job", "hidden", flag=ARGUMENT)], _cancel),
]
