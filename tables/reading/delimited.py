"""Reads text whose cells are separated by commas, semicolons, tabs, bars or spaces, perhaps compressed.

pyarrow parses the rows. Python's own parser reads only the first rows, to find the separator and the header, and the
few that pyarrow hands back for their length.
"""

import atexit
import codecs
import csv
import io
import itertools
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_TABLE_FILE_BYTES
from ...schemas.wording import option, phrase
from .grids import (
    MAX_FOOTER_ROWS,
    SAMPLE_ROWS,
    Layout,
    Request,
    Row,
    filled,
    find_header,
    find_layout,
    misfit,
    sheet_from_grid,
)
from .missing import blank_missing
from .numbers import has_padded_codes, starts_as_measure
from .sheet import Cells, Sheet, check_read_size, compute, has_character, loose, quoted, text_bytes, trimmed

MAX_ROW_BYTES = 4 << 20
_DELIMITERS = ",;\t| "
_SAMPLE_LINES = 4 * SAMPLE_ROWS  # a row may be blank, or span several lines
_SAMPLE_CHARACTERS = 1 << 20
_MIN_SAMPLE_LINES = 8
_BLOCK_BYTES_PER_COLUMN = 8 << 10  # each block makes an array for every column, and tiny arrays are slow
_BLOCKS_PER_CHUNK = 8  # small arrays of all columns lie on the same pages, which could not be freed column by column
_MAX_EXIT_WAIT = 1.0

_arrow_csv: Any = pyarrow.csv
_held_by_pyarrow: weakref.WeakSet[Callable[[Any], str]] = weakref.WeakSet()


@atexit.register
def _await_pyarrow() -> None:
    """Wait until pyarrow has dropped our callbacks. Its own thread may do that, and aborts a Python that is exiting."""
    deadline = time.monotonic() + _MAX_EXIT_WAIT
    while _held_by_pyarrow and time.monotonic() < deadline:
        time.sleep(0.01)


def read_delimited(path: Path, request: Request) -> Sheet:
    """Read a text file."""
    file = _TextFile(path, request.reading.encoding)
    try:
        return _read(file, request)
    except UnicodeError:
        raise file.encoding_error() from None


class _TextFile:
    """A file that can be read several times, as bytes or as lines."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        try:
            "".encode(encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise InputError(
                f"There is no encoding {quoted(encoding)}.", field="encoding", remedy="Name one such as cp1252."
            ) from None
        self.encoding = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        self._content = None
        if not path.is_file():  # a pipe can be read only once
            with path.open("rb") as pipe:
                self._content = pa.py_buffer(pipe.read(MAX_TABLE_FILE_BYTES + 1))

    def open(self) -> Any:
        """Return a stream of the bytes. pyarrow unpacks them if the name ends in .gz, .bz2 or .zst."""
        return pa.input_stream(self.path if self._content is None else self._content)

    def lines(self, errors: str = "strict") -> Iterator[str]:
        """Yield the lines with their ends. Refuse one that is too long."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with io.TextIOWrapper(self.open(), encoding, errors, newline="") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_BYTES), ""), 1):
                if len(line) == MAX_ROW_BYTES:
                    raise InputError(
                        f"{self.path}, row {number} is longer than {MAX_ROW_BYTES >> 20} MB, which is the limit.",
                        remedy="Check that the file is a table, with a line for each row.",
                    )
                yield line

    def encoding_error(self) -> InputError:
        """Return the error for bytes that are no text in this encoding, with the first row that has some."""
        place = ""
        with suppress(UnicodeError):
            broken = (each for each in enumerate(self.lines("replace"), 1) if "\ufffd" in each[1])
            for number, line in itertools.islice(broken, 1):
                start = max(0, line.index("\ufffd") - 20)
                place = f": row {number} has {quoted(line[start:].strip())}"
        return InputError(
            f"{self.path} is not {self.encoding.upper()} text{place}.",
            field="encoding",
            remedy=phrase(
                "Name its encoding, such as {} for Excel's CSV in western Europe, or {} for its Unicode text.",
                option("encoding", "cp1252"),
                option("encoding", "utf-16"),
            ),
        )


def _read(file: _TextFile, request: Request) -> Sheet:
    source = str(file.path)
    lines = _first_lines(file)
    heads = {delimiter: _first_rows(source, lines, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(heads, key=lambda each: _merit(filled(heads[each]), each, request.expected))
    head = heads[delimiter]
    if not filled(head):
        list(_rows(source, lines, delimiter))  # if the first row is broken, this says how
    _refuse_quoted_rows(source, filled(head))

    layout = find_layout(source, head, request)
    body = [cells for number, cells in filled(head) if number >= layout.first_row]
    if _has_row_names(layout, body, delimiter, lines):
        layout = layout._replace(names=["", *layout.names])
    usual_width = Counter(map(len, body)).most_common(1)[0][0] if body else 0
    parser = _BodyParser(file, delimiter, layout, max(usual_width, layout.named_width), request)
    columns, numbers = parser.parse()
    if delimiter != " " and any(f'{delimiter} "' in line for line in lines):
        columns = [_unquoted(cells) for cells in columns]
    layout = layout._replace(names=layout.names[: len(columns)])
    sheet = sheet_from_grid(source, layout, columns, numbers, parser.short, request.every_row)
    sheet.semicolons = delimiter == ";"
    sheet.proves_point = any(cells.type != pa.string() for cells in sheet.columns.values())
    return sheet


def _first_lines(file: _TextFile) -> list[str]:
    lines: list[str] = []
    characters = 0
    for line in itertools.islice(file.lines(), _SAMPLE_LINES):
        lines.append(line)
        characters += len(line)
        if characters > _SAMPLE_CHARACTERS and len(lines) >= _MIN_SAMPLE_LINES:
            break
    return lines


def _rows(source: str, lines: Iterable[str], delimiter: str, first: int = 1) -> Iterator[Row]:
    """Yield each row with the number of the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error:
        raise InputError(
            f"{source}, row {number}: a cell opens with a quote, and does not close with one.",
            remedy="Check the quotes in that row.",
        ) from None


def _first_rows(source: str, lines: list[str], delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(InputError):  # the rows before a broken one still count
        rows.extend(_rows(source, lines, delimiter))
    return rows


def _merit(sample: list[Row], delimiter: str, expected: Sequence[str]) -> tuple[int, int, bool, int]:
    """Rank a delimiter by the expected names that it finds, then by the rows that it splits alike, then by width."""
    if not sample:
        return 0, 0, False, 0
    [(usual_width, rows)] = Counter(len(cells) for _, cells in sample).most_common(1)
    header = find_header(sample, expected)
    if delimiter == " ":  # spaces also occur within cells, so they must do better than that
        names = sample[header.position][1]
        has_separators = any(cell.endswith((",", ";", "|")) or "\t" in cell for cell in names)
        is_one_column = len(sample[0][1]) == 1 and header.position == 0
        if has_separators or is_one_column or rows < 0.7 * len(sample) or any(_holds_row(cell) for cell in names):
            return 0, 0, False, 0
    rows_split_alike = rows if usual_width > 1 else 0
    return header.matches, rows_split_alike, delimiter != " ", usual_width


def _holds_row(cell: str) -> bool:
    return any(cell.count(delimiter) > 1 for delimiter in _DELIMITERS.strip(" "))


def _refuse_quoted_rows(source: str, sample: list[Row]) -> None:
    """Refuse a file that a spreadsheet opened as a single column, and then saved."""
    if len(sample) > 1 and all(len(cells) == 1 for _, cells in sample):
        for delimiter in _DELIMITERS.strip(" "):
            if all(delimiter in cells[0] for _, cells in sample):
                raise InputError(
                    f"{source}, row {sample[0][0]}: each whole row is in quotes, so the file has a single column.",
                    remedy="Remove the quotes around the rows. In a spreadsheet, Text to Columns does that.",
                )


def _has_row_names(layout: Layout, body: list[Sequence[str]], delimiter: str, lines: list[str]) -> bool:
    """Return whether each row starts with a name that the header has no cell for, as R's `write.table` has it."""
    is_one_longer = all(len(cells) == len(layout.names) + 1 for cells in body)
    if not (is_one_longer and any(cells[-1].strip() for cells in body)):
        return False
    # Between commas, one cell too many is more likely a decimal comma. R would have quoted the header.
    is_plausible = delimiter != "," or lines[0].startswith('"')
    return is_plausible and len({cells[0] for cells in body}) == len(body) > 1


def _unquoted(cells: Cells) -> Cells:
    """Remove the quotes that pyarrow took for text, because a space came before them."""
    if cells.type != pa.string() or not has_character(cells, '"'):
        return cells
    inner = compute.replace_substring(compute.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return trimmed(compute.if_else(compute.match_substring_regex(cells, '^".*"$'), inner, cells))


class _Column:
    """Collects a column's chunks. A long file's measures are kept as floats, in as little as a third of the memory."""

    def __init__(self, may_be_floats: bool) -> None:
        self._chunks: list[Cells] = []
        self._as_floats = may_be_floats

    def add(self, cells: Cells, is_full: bool) -> None:
        """Add a chunk of text. One that `is_full` is probably not the last."""
        if not self._chunks:
            self._as_floats = self._as_floats and is_full and starts_as_measure(cells)
        if self._as_floats and not has_padded_codes(cells):
            with suppress(pa.ArrowInvalid):
                self._chunks.append(blank_missing(cells, ()).cast(pa.float64()))
                return
        if self._as_floats:  # typing will have to judge this chunk's text
            self._chunks = [chunk.cast(pa.string()) for chunk in self._chunks]
            self._as_floats = False
        self._chunks.append(cells)

    def finish(self) -> Cells:
        return pa.chunked_array(self._chunks or [pa.array([], pa.string())])


def _spelling_may_count(layout: Layout, request: Request, width: int) -> list[bool]:
    """Return for each column whether an option could depend on how its numbers are written."""
    if request.every_row or request.reading.codebook or request.reading.decimal == ",":
        return [True] * width
    named = set(map(loose, request.expected))
    return [place >= len(layout.names) or loose(layout.names[place]) in named for place in range(width)]


class _BodyParser:
    """Parses the rows below the header as columns."""

    def __init__(self, file: _TextFile, delimiter: str, layout: Layout, width: int, request: Request) -> None:
        self.short: dict[int, int] = {}
        """How many cells each row had that ended early, by its number."""
        self._file = file
        self._source = str(file.path)
        self._delimiter = delimiter
        self._layout = layout
        self._named_width = layout.named_width
        self._width = width
        self._request = request
        self._odd_rows: dict[int, list[str]] = {}
        """The rows that pyarrow handed back, padded or cut to the width, by their numbers."""
        self._errors: list[InputError] = []
        self._spans_lines = False

    def parse(self) -> tuple[list[Cells], np.ndarray]:
        """Return the trimmed columns, and the rows' numbers."""
        try:
            columns = self._regular_columns()
        except pa.ArrowInvalid as error:
            if self._errors:  # one that stayed here would keep the reader alive for good, through its traceback
                raise self._errors.pop() from None
            self._line_numbers()  # finds a bad byte, a long row or an open quote, and says where
            if any(itertools.islice(self._file.lines(), self._layout.first_row - 1, None)):
                raise InputError(f"{self._source} cannot be read as a table: {quoted(error)}.") from None
            columns = [pa.chunked_array([], pa.string())] * self._width

        first = self._layout.first_row
        count = len(columns[0]) + len(self._odd_rows)
        # pyarrow counts rows, not lines, and it lets an open quote swallow the rows that follow.
        lines = self._line_numbers() if self._spans_lines else np.arange(first, first + count)
        if len(lines) != count:
            lines = np.arange(first, first + count)
        self.short = {int(lines[number - first]): cells for number, cells in self.short.items()}
        places = np.delete(np.arange(count), [number - first for number in self._odd_rows])
        every_row = self._request.every_row
        wanted = {number - first: cells for number, cells in self._odd_rows.items() if every_row or any(cells)}
        if not wanted:
            return columns, lines[places]
        places = np.concatenate([places, list(wanted)])
        order = np.argsort(places, kind="stable")
        for place, texts in enumerate(zip(*wanted.values(), strict=True)):
            chunks = [*columns[place].cast(pa.string()).chunks, trimmed(pa.array(texts, pa.string()))]
            columns[place] = pa.chunked_array(chunks).take(order)
        return columns, lines[places[order]]

    def _regular_columns(self) -> list[Cells]:
        columns = [_Column(not counts) for counts in _spelling_may_count(self._layout, self._request, self._width)]
        rows = text_size = 0
        with self._file.open() as stream, self._reader(stream) as reader:
            while blocks := list(itertools.islice(reader, _BLOCKS_PER_CHUNK)):
                rows += sum(block.num_rows for block in blocks)
                check_read_size(self._source, rows, self._width)
                for place, column in enumerate(columns):
                    cells = pa.concat_arrays([block.column(place) for block in blocks])
                    text_size += sum(map(len, text_bytes(cells)))
                    column.add(self._tidied(cells), is_full=len(blocks) == _BLOCKS_PER_CHUNK)
                if text_size > MAX_TABLE_FILE_BYTES:
                    raise InputError(
                        f"{self._source} unpacks to more than {MAX_TABLE_FILE_BYTES >> 30} GB, which is the limit.",
                        remedy="Use a part of it.",
                    )
        pa.default_memory_pool().release_unused()
        return [column.finish() for column in columns]

    def _reader(self, stream: Any) -> Any:
        names = [str(place) for place in range(self._width)]
        on_odd_row = self._on_odd_row
        _held_by_pyarrow.add(on_odd_row)
        return _arrow_csv.open_csv(
            stream,
            _arrow_csv.ReadOptions(
                use_threads=False,  # with threads, it does not know the numbers of the rows that it hands back
                block_size=max(MAX_ROW_BYTES, self._width * _BLOCK_BYTES_PER_COLUMN),
                skip_rows=self._layout.first_row - 1,
                column_names=names,
                encoding=self._file.encoding,
            ),
            _arrow_csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            _arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )

    def _tidied(self, cells: Cells) -> Cells:
        """Trim the cells, unless they hold only visible ASCII."""
        if all(data.view(np.int8).min() > ord(" ") for data in text_bytes(cells)):
            return cells
        self._spans_lines |= has_character(cells, "\n") or has_character(cells, "\r")
        return trimmed(cells)

    def _on_odd_row(self, row: Any) -> str:
        """Keep a row of another length, or have pyarrow stop. An exception could not pass through it."""
        try:
            self._odd_rows[row.number] = self._fitted(row.number, row.text)
        except InputError as error:
            self._errors.append(error)
            return "error"
        return "skip"

    def _fitted(self, number: int, text: str) -> list[str]:
        """Pad or cut a row to the width, unless that would hide a stray cell, or too many missing ones."""
        self._spans_lines |= "\n" in text or "\r" in text
        cells = [cell.strip() for _, row in _rows(self._source, [text], self._delimiter, number) for cell in row]
        if any(cells[self._width :]):
            raise misfit(self._source, number, len(cells), self._layout)
        if any(cells) and len(cells) < self._named_width:
            self.short[number] = len(cells)
            if len(self.short) > MAX_FOOTER_ROWS:
                raise misfit(self._source, *next(iter(self.short.items())), self._layout)
        return cells[: self._width] + [""] * (self._width - len(cells))

    def _line_numbers(self) -> np.ndarray:
        """Return the line on which each row starts, reading the file strictly."""
        first = self._layout.first_row
        lines = itertools.islice(self._file.lines(), first - 1, None)
        return np.fromiter((number for number, _ in _rows(self._source, lines, self._delimiter, first)), np.int64)
