"""The one way by which values leave a job. It applies the job's release policy."""

from dataclasses import dataclass

from ...schemas.jobs import ReleasePolicy
from ...sharing.engine import Engine, Stored, Values


@dataclass(frozen=True)
class Gate:
    """Releases a program's values to the submitter. A program never calls its engine's `release` or `keep` itself."""

    engine: Engine
    policy: ReleasePolicy

    def progress(self, step: int, values: Values) -> None:
        """Report that a step is done. Under the disclosure limits its values stay behind."""
        self.engine.release(step, {} if self.policy.limited else values)

    def result(self, values: Values, step: int = 0, model: Stored | None = None) -> None:
        """End the job with its result. A model's parameters go with it, unless they are to stay in shares."""
        if model is not None and self.policy.keep_shared:
            self.engine.keep(model)
        elif model is not None:
            values = values | {"parameters": model}
        self.engine.release(step, values, final=True)
