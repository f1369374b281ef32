"""The job that runs one or several analyses, each on its own cohort of the same tables."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated

import numpy as np
from pydantic import Field

from ...schemas.errors import InputError, RangeError, WarifuError
from ...schemas.jobs import MAX_CELLS, MAX_COLUMNS, JobRecord, Spec
from ...schemas.wire import Record
from ...schemas.wording import phrase
from ...sharing.engine import Engine, Stored, Values
from ...sharing.tracing.circuits import STORED_BOUND
from ..columns import Units
from ..linking.joining import joined
from ..linking.layout import NO_LINKAGE, Linkage, linkage_of
from ..linking.limits import read_matches
from ..privacy.accounting import Guarantee
from ..privacy.gate import Gate
from ..statistics import cohorts
from ..statistics.base import Cohort, Statistic
from ..statistics.language.drafts import Reads
from ..statistics.language.variables import Link
from ..statistics.plans import MAX_ANALYSES, Plan, WorkedOut, follow
from ..statistics.recipes import Recipe
from ..statistics.registry import statistic_of
from ..statistics.results import Basis, Match, Section
from ..training.metrics import prefixed, unprefixed
from ..training.stacking import InputTable, guarded_rows
from .base import Description, Released, SecureProgram
from .inputs import Inputs

_DIFFERENT_COHORTS = "Its analyses have different cohorts. Their difference can describe the rows between them."
_ABOUT_COHORT = ("count", "incomplete")


class Part(Record):
    """One analysis, with the recipe for its values."""

    spec: Spec
    recipe: Recipe

    @property
    def statistic(self) -> Statistic:
        return statistic_of(self.spec)


def constant_name(part: int, name: str = "") -> str:
    """Return the name under which one analysis's further secret goes with the job."""
    return f"{part}-{name}"


class Study(SecureProgram, tag="study/1"):
    """Runs its analyses in turn. One that cannot give a result does not stop the others."""

    parts: Annotated[tuple[Part, ...], Field(min_length=1, max_length=MAX_ANALYSES)]
    sources: Annotated[int, Field(ge=1, le=MAX_COLUMNS)]
    linking: Linkage = NO_LINKAGE

    @staticmethod
    def of(analyses: Sequence[WorkedOut], reads: Reads, links: Sequence[Link]) -> "Study":
        """Return the program for some analyses, which are all private or all exact."""
        if not reads.sources:
            raise InputError("The analysis reads no column of the tables.")
        parts = []
        for each in analyses:
            statistic = each.planned.statistic
            parts.append(Part(spec=Spec(program=statistic.tag, content=statistic.pack()), recipe=each.recipe))
        kind = PrivateStudy if analyses[0].planned.statistic.is_private else Study
        return kind(parts=tuple(parts), sources=len(reads.sources), linking=linkage_of(links, reads))

    @property
    def label(self) -> str:
        return self.parts[0].statistic.command if len(self.parts) == 1 else "study"

    @property
    def max_steps(self) -> int:
        return len(self.parts)

    @property
    def column_count(self) -> int:
        return 0

    @property
    def source_count(self) -> int:
        return self.sources

    @property
    def factor_count(self) -> int:
        return sum(part.recipe.factor_count for part in self.parts)

    @property
    def joins(self) -> Linkage:
        return self.linking

    def check(self, job: JobRecord) -> None:
        if job.release.keep_shared or any(use.without for use in job.inputs.tables):
            raise InputError("A study reads whole tables, and keeps no model.")
        for part in self.parts:
            statistic = part.statistic
            if statistic.is_private != self.is_private:
                raise InputError("The job's program does not fit its privacy.")
            part.recipe.check(self.sources)
            if job.rows * len(part.recipe.outputs) > MAX_CELLS:
                raise InputError(f"An analysis may compute {MAX_CELLS:,} values from the rows.")
            statistic.check(len(part.recipe.outputs), job.rows)

    def check_disclosure(self, job: JobRecord) -> None:
        """The limits turn on the cohort, so they are applied on shares."""

    def describe(self, job: JobRecord) -> Description:
        raise InputError(f"Job {job.id} does not show its plan.", remedy="Reject it.")

    def describe_plan(self, job: JobRecord, plan: Plan) -> tuple[Description, Reads]:
        analyses, reads = follow(plan)
        if Study.of(analyses, reads, plan.variables.links) != self:
            raise InputError("Its recipes are not those that its plan describes.")
        facts = {"study": repr(plan.title)} if plan.title else {}
        for number, each in enumerate(analyses, 1):
            cohort = f"in the rows where {each.where}" if each.where else "in all rows"
            facts["analysis" if len(analyses) == 1 else f"analysis {number}"] = f"{each.planned.words}, {cohort}"
        cautions = tuple(dict.fromkeys(filter(None, (each.planned.caution for each in analyses))))
        if len({each.where for each in analyses}) > 1:
            cautions = (_DIFFERENT_COHORTS, *cautions)
        gives = "; ".join(dict.fromkeys(each.planned.gives for each in analyses))
        return Description(facts, gives, cautions=cautions), reads

    def run(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        tables = joined(gate, inputs.tables(), self.linking, [part.recipe for part in self.parts])
        if tables is None:
            return
        engine.begin_checkpoints()
        released: Values = {}
        try:
            for number in range(len(self.parts)):
                if number:
                    gate.progress(number, {})
                released |= prefixed(str(number), self._run_part(number, engine, inputs, tables, gate))
            gate.result(released, len(self.parts))
        except RangeError as error:
            remedy = phrase("Some values are very far out. Use their logarithm, or leave those rows out with {where}.")
            raise RangeError(error.cause, remedy=remedy) from None

    def _run_part(self, number: int, engine: Engine, inputs: Inputs, tables: list[InputTable], gate: Gate) -> Values:
        part = self.parts[number]
        first_factor = sum(earlier.recipe.factor_count for earlier in self.parts[:number])
        exclusive = part.statistic.exclusive if self.is_private else None
        rows = cohorts.apply_recipe(engine, part.recipe, tables, first_factor, exclusive)
        guarded = guarded_rows(tables)
        if gate.policy.limited and not (self.is_private and self.linking):
            cohorts.check_own_rows(engine, part.recipe, rows, tables)
        about_cohort: Values = {}
        if not self.is_private:
            verdict = cohorts.judge(engine, part.recipe, rows, gate.policy.limited, guarded)
            if engine.decide(verdict["refused"]):
                return {"refusals": verdict["flags"]}
            about_cohort = {name: verdict[name] for name in _ABOUT_COHORT}
        cohort = Cohort(
            engine=engine,
            values=rows.values,
            weights=rows.weights,
            count=rows.tallies[0, 1:2],
            person_weights=_person_weights(engine, tables),
            is_foreign=guarded[0],
            inputs=inputs,
            _gate=gate,
            _part=Fraction(1, len(self.parts)),
            _prefix=constant_name(number),
        )
        if number == len(self.parts) - 1:
            tables.clear()  # no further recipe reads them, and the analysis may need their memory
        return about_cohort | prefixed("result", part.statistic.compute(cohort))

    def read(self, released: Released, units: Units) -> list[Section]:
        plan = units.plan
        assert plan
        analyses, _ = follow(plan)
        matches = read_matches(released, plan)
        return [
            _section(plan, each, unprefixed(str(number), released), units.rounds, matches)
            for number, each in enumerate(analyses)
        ]


class PrivateStudy(Study, tag="private-study/1"):
    """Runs private analyses, which share the job's rho equally."""

    is_private = True


def _person_weights(engine: Engine, tables: Sequence[InputTable]) -> Stored | None:
    if all(table.weights is None for table in tables):
        return None
    parts = [engine.constant(np.ones((len(each.rows), 1))) if each.weights is None else each.weights for each in tables]
    return engine.join(parts, axis=0, bound=STORED_BOUND)


def _section(plan: Plan, analysis: WorkedOut, released: Released, rounds: int, matches: tuple[Match, ...]) -> Section:
    """Read one analysis's result, or the reason why it has none."""
    question = analysis.question
    words = analysis.planned.words
    try:
        if "refusals" in released:
            raise analysis.errors[int(np.argmax(released["refusals"] > 0.5))]
        count, incomplete = (round(released[name].item()) if name in released else -1 for name in _ABOUT_COHORT)
        basis = Basis(
            rows=count if count >= 0 else None,
            incomplete=incomplete if incomplete >= 0 else None,
            where=analysis.where,
            sites=tuple(plan.sites.values()),
            limited=plan.policy.limited,
            privacy=Guarantee.of(plan.policy.rho),
            rounds=rounds,
            notes=analysis.notes,
            matches=matches,
        )
        result = analysis.planned.read(unprefixed("result", released), basis)
    except WarifuError as error:
        return Section(question.command, question.title or words[:1].upper() + words[1:], words, error)
    return Section(question.command, question.title or result.title, words, result)
