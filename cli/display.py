"""Results go to standard output, and all else to standard error. Users' text is shown, never obeyed."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..client.jobs import OnProgress, Progress

_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.,]*$|\d+(\.\d*)?[eE][-+]?\d+$)")


def printable(text: object) -> str:
    """Control characters would let a cell of a file steer the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(text))


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a label such as =1+1, unless it starts with an apostrophe."""
    return f"'{text}" if _FORMULA.match(text) else text


def say(text: object) -> None:
    print(printable(text), file=sys.stderr)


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
            if news.loss is not None:
                bar.update(task, completed=news.step, total=news.steps, description=f"loss {news.loss:.4g}")
                # A log file gets a line for each tenth in place of a bar.
                if not console.is_terminal and tenths != (tenths := 10 * news.step // news.steps):
                    say(f"Step {news.step} of {news.steps}, loss {news.loss:.4g}")

        yield on_progress
