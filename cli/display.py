"""How the command prints: results on standard output, and all else on standard error.

Users' text is shown, never obeyed, so whatever is printed here has its control characters escaped.
"""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from ..schemas.showing import cell
from ..schemas.wording import for_command_line, worded

if TYPE_CHECKING:
    from ..client.jobs.handles import OnProgress, Progress
    from ..client.transfers import OnTransfer

_LOGGED_STAGES = 10
"""In place of a bar, a log file gets a line for each tenth of the way."""


# Text.


def printable(text: object) -> str:
    """Escape control characters, with which a cell of a file could steer the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text))


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    """Return a table's lines, with each column as wide as its widest cell."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


# Standard output.


def show(text: object = "") -> None:
    """Print one line of a result."""
    print(printable(text))


def show_json(value: object) -> None:
    """Print a result as one JSON value."""
    print(json.dumps(value, indent=2))


def show_table(rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    print("\n".join(aligned(rows)))


def show_records(records: Sequence[Mapping[str, object]], columns: Sequence[str], as_json: bool) -> None:
    """Print some fields of each record, as a table with a header or as a JSON list."""
    if as_json:
        show_json([{name: record[name] for name in columns} for record in records])
        return
    header = [name.replace("_", " ") for name in columns]
    rows = [[cell(name, record[name]) for name in columns] for record in records]
    show_table([header, *rows])


# Standard error.


def say(text: str) -> None:
    """Print one line of a remark, a warning or an error, with options and actions spelled for the command line."""
    print(printable(worded(text, for_command_line)), file=sys.stderr)


def ask(question: str) -> bool:
    """Ask for a yes or no. Where nobody is there to answer, it is no."""
    return sys.stdin.isatty() and typer.confirm(printable(question), err=True)


def log_to_stderr(level: int) -> None:
    """Print the log records of this level and above."""
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(message)s")
    # pika logs a traceback for each refused connection, and our own message says the same in a line.
    logging.getLogger("pika").setLevel(logging.CRITICAL)


def _stage(done: int, total: int) -> int:
    return _LOGGED_STAGES * done // total


def _latest_score(news: "Progress") -> str:
    if news.accuracy is not None:
        return f"latest accuracy {news.accuracy:.1%}"
    return "" if news.loss is None else f"loss {news.loss:.4g}"


@contextmanager
def progress_bar() -> Iterator["OnProgress"]:
    """Yield a callback that shows a job's progress, and says each of its notes once."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("Running"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=None)
    said_notes: set[str] = set()
    logged_stage = 0

    def on_progress(news: "Progress") -> None:
        nonlocal logged_stage
        if news.note:
            if news.note not in said_notes:
                said_notes.add(news.note)
                say(news.note)
            return
        score = _latest_score(news)
        bar.update(task, completed=news.step, total=news.steps, description=score)
        if not console.is_terminal and _stage(news.step, news.steps) != logged_stage:
            logged_stage = _stage(news.step, news.steps)
            position = f"Step {news.step} of {news.steps}"
            say(f"{position}, {score}" if score else position)

    with bar:
        yield on_progress


@contextmanager
def transfer_bar(title: str) -> Iterator["OnTransfer"]:
    """Yield a callback that shows a transfer's progress.

    The bar appears with the first piece, so that a question can come before it.
    """
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(title)

    def on_transfer(done: int, total: int) -> None:
        if bar.console.is_terminal:
            bar.update(task, completed=done, total=total)
            bar.start()
        elif total >= _LOGGED_STAGES and _stage(done, total) > _stage(done - 1, total):
            say(f"{title}: {100 * done // total}%")

    try:
        yield on_transfer
    finally:
        if bar.live.is_started:
            bar.stop()
