"""The form of a study, to which the user adds one analysis after another."""

import json
import re
from typing import Any, NamedTuple

from ...learning.statistics.options import CohortOptions
from ...learning.statistics.plans import MAX_ANALYSES
from ...learning.statistics.registry import STATISTICS
from ...schemas.errors import InputError
from .base import Form, Outcome, Submission
from .fields import Field, FileName, Typed, fields_of
from .jobs import OPEN_GROUPS, analysis_fields, fields_on_tables, model_file, started, take_model, take_tables

STUDY = "The study"
_ANALYSES = Field("analyses", "checks", group=STUDY)
_PLAN_FILE = "plan.toml"


class Block(NamedTuple):
    """One analysis in the form. Its serial stays when another is removed."""

    serial: int
    kind: str

    def __str__(self) -> str:
        return f"{self.serial}:{self.kind}"

    @property
    def prefix(self) -> str:
        return f"a{self.serial}-"

    def fields(self) -> list[Field]:
        own = [*analysis_fields(self.kind).values(), Field("title", help="Its heading in the report.")]
        return [field.but(prefix=self.prefix, group=str(self)) for field in own]


def blocks_of(texts: list[str]) -> list[Block]:
    """Return the analyses that a form lists."""
    found = (re.fullmatch(rf"([0-9]{{1,6}}):({'|'.join(STATISTICS)})", text) for text in texts[:MAX_ANALYSES])
    return [Block(int(each[1]), each[2]) for each in found if each]


def _own_keywords(block: Block, keywords: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in keywords if name.startswith(block.prefix)]
    return {name.removeprefix(block.prefix): keywords.pop(name) for name in names}


def _submit(sent: Submission) -> Outcome:
    keywords = sent.keywords
    tables = take_tables(keywords)
    blocks = blocks_of(keywords.pop(_ANALYSES.name, []))
    if not blocks:
        raise InputError("The study has no analysis.", field=_ANALYSES.name, remedy="Add one.")
    analyses = []
    for block in blocks:
        own = _own_keywords(block, keywords)
        if block.kind == "evaluate":
            own["model"] = take_model(sent, own, block.prefix)
        analyses.append({"kind": block.kind} | own)
    try:
        return started(sent.user.actor().study(keywords | {"tables": tables, "analysis": analyses}))
    except InputError as error:
        if error.analysis and error.field:
            error.field = blocks[error.analysis - 1].prefix + error.field
        raise


def _toml_lines(fields: list[Field], typed: Typed, file_name: FileName) -> list[str]:
    values: dict[str, Any] = {}
    for field in fields:
        texts = field.words(typed, file_name)
        if texts and field.keyword == "trained":
            values["model"] = model_file(texts[0])
        elif texts and field.keyword in ("tables", "files"):
            values["tables"] = [*values.get("tables", ()), *texts]
        elif texts:
            values[field.keyword] = texts if field.takes_many else field.kind == "switch" or texts[0]
    # JSON's strings, lists and true are TOML's too. The plan's reader takes a number as text.
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()]


class StudyForm(Form):
    """Its command reads a plan's file, so it shows that too."""

    def blocks(self, typed: Typed) -> list[Block]:
        return blocks_of(typed.getlist(_ANALYSES.name))

    def fields_for(self, typed: Typed) -> list[Field]:
        return [*self.fields, *(field for block in self.blocks(typed) for field in block.fields())]

    def edited(self, typed: Typed) -> Typed | None:
        if "add" not in typed and "remove" not in typed:
            return None
        blocks = self.blocks(typed)
        listed = [str(block) for block in blocks if str(block) != typed.get("remove")]
        if "add" in typed:
            listed.append(str(Block(1 + max((block.serial for block in blocks), default=0), typed["add"])))
        changed = typed.copy()
        changed.setlist(_ANALYSES.name, listed)
        return changed

    def command_line(self, typed: Typed, profile: str | None, file_name: FileName) -> str:
        lines = _toml_lines([field for field in self.fields if field != _ANALYSES], typed, file_name)
        for block in self.blocks(typed):
            lines += ["", "[[analysis]]", f'kind = "{block.kind}"', *_toml_lines(block.fields(), typed, file_name)]
        command = Form.command_line(Form(self.name, self.command, "", [], self.act), typed, profile, file_name)
        return "\n".join([f"cat > {_PLAN_FILE} <<'END'", *lines, "END", command])


_OWN = {
    "title": Field("title", help="The report's heading.", group=STUDY),
    **fields_of(CohortOptions.model_fields, STUDY),
    "analyses": _ANALYSES,
}
_FIELDS = [field for field in fields_on_tables(_OWN) if field.keyword != "columns"]

FORMS = [
    StudyForm(
        "study", f"study {_PLAN_FILE} --out report.html", "Submit the study", _FIELDS, _submit, (*OPEN_GROUPS, STUDY)
    )
]
