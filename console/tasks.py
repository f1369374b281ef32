"""Runs what a form asks for in the background, once, however often the browser sends it."""

import hashlib
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from werkzeug.datastructures import FileStorage, MultiDict

from ..party.service import log_unexpected
from ..schemas.errors import UnreachableError, WarifuError
from ..schemas.wire import pack
from ..schemas.wording import worded
from .forms.base import Form, Outcome, Submission
from .forms.fields import Typed, for_console, keywords_of
from .seats import Seat, Seats
from .uploads import Uploads

_KEPT_TASKS = 500
_MAYBE_DONE = "Before you try again, look whether it has taken effect."


@dataclass(frozen=True)
class Problem:
    """An error, as a page words it."""

    cause: str
    remedy: str
    field: str | None = None

    @classmethod
    def of(cls, error: WarifuError, tidy: Callable[[str], str] = str) -> "Problem":
        return cls(tidy(worded(error.cause, for_console)), tidy(worded(error.remedy, for_console)), error.field)

    @classmethod
    def unexpected(cls, error: Exception) -> "Problem":
        return cls(f"The console has failed with {type(error).__name__}.", "Its terminal says where.")


@dataclass
class Task:
    """One sending of a form, and what has come of it."""

    id: str
    form: Form
    seat: Seat | None
    typed: Typed
    back: str
    """The address of the form's page."""
    began_at: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)
    outcome: Outcome | None = None
    problem: Problem | None = None

    @property
    def keeps_values(self) -> bool:
        return self.outcome is None or self.outcome.keeps_values


class Tasks:
    """The latest tasks. A task's id is a digest of all that was sent, with a random value from the form's page."""

    def __init__(self, seats: Seats) -> None:
        self.uploads = Uploads()
        self._seats = seats
        self._tasks: dict[str, Task] = {}
        self._lock = threading.Lock()

    def get(self, task_id: str) -> Task | None:
        return self._tasks.get(task_id)

    def start(self, form: Form, seat: Seat | None, sent: Typed, files: MultiDict[str, FileStorage], back: str) -> Task:
        """Return the task for what a browser has sent, and start it unless it was sent before."""
        chosen = [(name, file.filename, file.read()) for name, file in files.items(multi=True) if file.filename]
        digests = [(name, file_name, hashlib.sha256(content).digest()) for name, file_name, content in chosen]
        parts = (form.name, seat and seat.name, list(sent.items(multi=True)), digests)
        task_id = hashlib.sha256(pack(parts)).hexdigest()[:32]
        with self._lock:
            if task_id in self._tasks:
                return self._tasks[task_id]
            typed = MultiDict(sent)
            single = {each.name for each in form.fields_for(sent) if each.kind == "file"}
            for name in single.intersection(name for name, _, _ in chosen):
                self.uploads.drop(typed.poplist(name))
            for name, file_name, content in chosen:
                typed.add(name, self.uploads.add(file_name, content))
            task = self._tasks[task_id] = Task(task_id, form, seat, typed, back)
            if len(self._tasks) > _KEPT_TASKS:
                del self._tasks[next(iter(self._tasks))]
        threading.Thread(target=self._run, args=(task,), daemon=True).start()
        return task

    def _run(self, task: Task) -> None:
        files: list[Path] = []

        def by_names(text: str) -> str:
            """Name each upload as its user knows it."""
            for file in files:
                text = text.replace(str(file), file.name)
            return text

        try:
            task.outcome = self._act(task, files)
        except WarifuError as error:
            if error.text and not error.field:
                error.field = task.form.field_with(error.text, task.typed)
            task.problem = Problem.of(error, by_names)
        except Exception as error:
            log_unexpected(error)
            task.problem = Problem.unexpected(error)
        finally:
            task.ended.set()

    def _act(self, task: Task, files: list[Path]) -> Outcome:
        if (edited := task.form.edited(task.typed)) is not None:
            task.typed = edited
            return Outcome(keeps_values=True)
        fields = task.form.fields_for(task.typed)
        keywords: dict[str, Any] = keywords_of(fields, task.typed)
        uploads = {each: each.texts(task.typed) for each in fields if each.is_upload and each.name in keywords}
        if task.seat:
            task.seat.actor()  # if this fails, nothing has been sent
        with ExitStack() as stack:
            for each, upload_ids in uploads.items():
                paths = [stack.enter_context(self.uploads.as_file(upload_id, each.name)) for upload_id in upload_ids]
                files += paths
                keywords[each.name] = list(map(str, paths)) if each.takes_many else str(paths[0])
            try:
                outcome = task.form.act(Submission(self._seats, task.seat, keywords))
            except UnreachableError as error:
                raise UnreachableError(error.message, remedy=_MAYBE_DONE) from None
        if not outcome.keeps_values:
            self.uploads.drop(upload_id for upload_ids in uploads.values() for upload_id in upload_ids)
        return outcome
