"""Results go to standard output, and all else to standard error. Users' text is shown, never obeyed."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import typer

from ..schemas.wording import for_command_line, worded

if TYPE_CHECKING:
    from ..client.jobs.following import OnProgress, Progress
    from ..client.transfers import OnTransfer

_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.,]*$|\d+(\.\d*)?[eE][-+]?\d+$)")


def printable(text: object) -> str:
    """Control characters would let a cell of a file steer the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(text))


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a label such as =1+1, unless it starts with an apostrophe."""
    return f"'{text}" if _FORMULA.match(text) else text


def say(text: str) -> None:
    print(printable(worded(text, for_command_line)), file=sys.stderr)


def show(text: object = "") -> None:
    print(printable(text))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def show_table(rows: Iterable[Sequence[object]]) -> None:
    print("\n".join(aligned(rows)))


def when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(" ", "seconds")


def in_words(size: int) -> str:
    power = min(3, (len(str(size)) - 1) // 3)
    return f"{size / 1000**power:.1f} {'kMG'[power - 1]}B" if power else f"{size} bytes"


def _cell(name: str, value: Any) -> object:
    if isinstance(value, dict):
        return "; ".join(f"{key.replace('_', ' ')} {_cell(key, each)}" for key, each in value.items())
    if isinstance(value, float):
        return when(value) if name.rpartition("_")[2] == "at" else f"{value:.4g}"
    return ", ".join(value) if isinstance(value, tuple) else "" if value is None else value


def show_records(records: Sequence[dict[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        show_json([{name: record[name] for name in columns} for record in records])
    else:
        rows = ([_cell(name, record[name]) for name in columns] for record in records)
        show_table([[name.replace("_", " ") for name in columns], *rows])


def ask(question: str) -> bool:
    """No, where nobody is there to answer."""
    return sys.stdin.isatty() and typer.confirm(printable(question), err=True)


def log_to_stderr(level: int) -> None:
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(message)s")
    # pika logs a traceback for each refused connection, and our own message says the same in a line.
    logging.getLogger("pika").setLevel(logging.CRITICAL)


@contextmanager
def progress_bar() -> Iterator["OnProgress"]:
    from rich import progress
    from rich.console import Console

    console, notes = Console(stderr=True), set()
    columns = [
        progress.TextColumn("Training"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
    ]
    with progress.Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task, tenths = bar.add_task("", total=None), 0

        def on_progress(news: "Progress") -> None:
            nonlocal tenths
            if news.note and news.note not in notes:
                notes.add(news.note)
                say(news.note)
            if not news.note:
                loss = "" if news.loss is None else f"loss {news.loss:.4g}"
                loss = loss if news.accuracy is None else f"latest held-out accuracy {news.accuracy:.1%}"
                bar.update(task, completed=news.step, total=news.steps, description=loss)
                # A log file gets a line for each tenth in place of a bar.
                if not console.is_terminal and tenths != (tenths := 10 * news.step // news.steps):
                    say(f"Step {news.step} of {news.steps}" + f", {loss}" * bool(loss))

        yield on_progress


@contextmanager
def transfer_bar(title: str) -> Iterator["OnTransfer"]:
    """It appears with the first piece, so that a question can come before it."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(title)

    def on_transfer(done: int, total: int) -> None:
        if bar.console.is_terminal:
            bar.update(task, completed=done, total=total)
            bar.start()
        elif total >= 10 and 10 * done // total > 10 * (done - 1) // total:
            say(f"{title}: {100 * done // total}%")

    try:
        yield on_transfer
    finally:
        if bar.live.is_started:
            bar.stop()
