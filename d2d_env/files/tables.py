"""CSV tables of devices, as people and spreadsheets save them. A row that holds a device is never skipped silently."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TextIO

import numpy as np

from d2d_env.files.times import is_time_name, parse_timestamp

ROLES = ("bs", "cu", "tx", "rx")
METRES, DEGREES = ("x_m", "y_m"), ("longitude", "latitude")
MAX_LINE_LENGTH = 100_000

type DeviceId = int | str

_MAX_TITLE_ROWS = 100
_CHUNK_ROWS = 300  # Small enough that a chunk is freed before the garbage collector scans it.
_COLUMN_ALIASES = {"lat": "latitude", "lon": "longitude", "lng": "longitude", "long": "longitude"}
_INTEGER = re.compile(r"(\d{1,18})([.,]0+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([., '])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(n/a|ref!|value!|name\?|div/0!|num!|null!)")
_DEVICE_SETTING = re.compile(
    r"((max|cu|tx|max_tx|transmit)_)?power_(dbm|m?w)|(max|tx)_power|(num_)?power_levels|power_range_db|max_sinr_db"
    r"|min_(\w+_)?sinr_db|(\w+_)?(antenna_gain|noise_figure)(_dbi?)?|noise_dbm_per_hz|snr_gap_db|direct_gain_db"
    r"|(bs|device|antenna)_height_m|traffic|(traffic_)?(packets_per_s|packet_bits|deadline_s|buffer_packets)|traffic_model"
)


def normalize_cell(cell: str) -> str:
    """Normalise a cell's Unicode form and case, and strip its padding and any final full stop."""
    return unicodedata.normalize("NFKC", cell).strip().rstrip(".\0").lower().replace("−", "-")


def parse_id(cell: str) -> DeviceId:
    """Parse an integer id such as "07" or "7.0". Any other id stays a string."""
    integer = _INTEGER.fullmatch(name := normalize_cell(cell))
    return int(integer[1]) if integer else name


def parse_number(cell: str) -> float:
    """Parse a number with a decimal point or comma. Returns NaN for any other text."""
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


def _normalize_column_name(cell: str) -> str:
    name = re.sub(r"\W+", "_", normalize_cell(cell)).strip("_")  # "X (m)" becomes x_m.
    without_unit = re.sub(r"_deg(rees)?$", "", name)
    return _COLUMN_ALIASES.get(without_unit, without_unit if without_unit in DEGREES else name)


class CsvTable:
    """The rows below a header that has the `required` columns and a pair of coordinate columns."""

    header: list[str]  # Any time column is listed as time_s.
    time_column = "time_s"  # Its name in the file.
    coordinates: tuple[str, str]  # METRES or DEGREES

    def __init__(self, file: TextIO, required: Sequence[str], optional: Sequence[str], max_rows: int) -> None:
        self._file, self._required, self._optional, self._max_rows = file, required, optional, max_rows
        self._mark_counts: Counter[str] = Counter()  # Decimal points and decimal commas.
        self._first_marked_cell: dict[str, tuple[int, str]] = {}
        self._may_be_grouping = {".": True, ",": True}  # Until a number rules out a thousands separator.
        self._thousands_marks: set[str] = set()  # Those that a number such as "1,310.25" proves.
        self._find_header()
        if settings := list(filter(_DEVICE_SETTING.fullmatch, self.header)):
            raise ValueError(
                f"the column {settings[0]} is a setting, which cannot differ between devices; "
                "delete or rename the column, and pass one value as a keyword"
            )

    def iter_chunks(self) -> Iterator[tuple[Sequence[int], dict[str, Sequence[str]]]]:
        """Yield chunks of row numbers and their cells by column, without empty rows and comments."""
        width = len(self.header)
        while rows := list(islice(self._rows, _CHUNK_ROWS)):
            # The first condition is a fast path for regular rows.
            rows = [row for row in rows if (len(row[1]) == width and row[1][0][:1].isalnum()) or self._pad_row(*row)]
            if rows and self._is_unit_row(rows[0][1]):
                del rows[0]
            if rows:
                row_numbers, cells = zip(*rows, strict=True)
                yield row_numbers, dict(zip(self.header, zip(*cells, strict=True), strict=True))

    def parse_numbers(
        self, column: str, rows: Sequence[int], cells: Sequence[str], allow_empty: bool = False
    ) -> np.ndarray:
        """Parse the `cells` of a column. With `allow_empty`, an empty cell or "NaN" becomes NaN."""
        values, cells = np.fromiter(map(parse_number, cells), float, len(cells)), list(cells)
        for index in np.flatnonzero(~np.isfinite(values)).tolist():
            cell, cells[index] = cells[index].strip(), self._strip_number_format(cells[index], column)
            values[index] = parse_number(cells[index])
            if not math.isfinite(values[index]) and not (allow_empty and cell.lower() in ("", "nan")):
                raise ValueError(f"row {rows[index]}: {column} must be a number, not {cell!r:.40}")
        if self._thousands_marks:  # "1,130" is no longer ambiguous.
            cells = [self._strip_number_format(cell, column) for cell in cells]
            values = np.fromiter(map(parse_number, cells), float, len(cells))
        text = "".join(cells)
        for mark in ".,":
            self._mark_counts[mark] += (count := text.count(mark))
            if count and self._may_be_grouping[mark]:
                marked = [(row, normalize_cell(cell)) for row, cell in zip(rows, cells, strict=True) if mark in cell]
                self._first_marked_cell.setdefault(mark, marked[0])
                is_ambiguous = all(_AMBIGUOUS_NUMBER.fullmatch(cell) for _, cell in marked)
                self._may_be_grouping[mark] = is_ambiguous and column not in DEGREES
        return values

    def check_decimal_marks(self) -> None:
        """After all numbers are parsed, reject the file if a point or a comma may be a thousands separator."""
        conflicts = self._thousands_marks & self._first_marked_cell.keys()
        if conflicts or len(self._first_marked_cell) == 2:
            row, cell = self._first_marked_cell[min(conflicts or ".,", key=self._mark_counts.__getitem__)]
            raise ValueError(
                f"row {row}: {cell!r:.40} has another decimal mark than other rows; use one, and no grouping"
            )
        suspect = "." if self._delimiter == ";" else ","
        if self._mark_counts[suspect] and self._may_be_grouping[suspect]:
            row, cell = self._first_marked_cell[suspect]
            raise ValueError(f"row {row}: {cell!r} could be a fraction or thousands; add a decimal or drop the mark")

    def _strip_number_format(self, cell: str, column: str) -> str:
        """Remove the column's unit and unambiguous thousands separators: "1,310.25 m" becomes "1310.25"."""
        text = normalize_cell(cell).removesuffix("°" if column in DEGREES else column.partition("_")[2]).strip()
        if not (grouped := _GROUPED_NUMBER.fullmatch(text)):
            return text
        if math.isnan(parse_number(text)):
            self._thousands_marks.add(grouped[1])
        return text.replace(grouped[1], "") if grouped[1] in self._thousands_marks else text

    def _is_device_row(self, cells: Sequence[str]) -> bool:
        """Return whether any cells hold two numbers and a role or, where roles are optional, a time."""
        count = sum(math.isfinite(parse_number(cell)) or bool(parse_timestamp(cell)) for cell in cells)
        has_role = any(normalize_cell(cell) in ROLES for cell in cells)
        return (has_role and count >= 2) or ("role" not in self._required and count >= 3)

    def _iter_lines(self) -> Iterator[str]:
        self._file.seek(0)
        for number, line in enumerate(iter(partial(self._file.readline, MAX_LINE_LENGTH + 1), ""), 1):
            if len(line) > MAX_LINE_LENGTH:
                raise ValueError(f"line {number} is longer than the limit of {MAX_LINE_LENGTH:,} characters")
            yield line

    def _iter_rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's number and cells. A quoted cell may span lines, unless those lines hold devices."""
        lines = self._iter_lines()
        if delimiter == " ":
            lines = (line.expandtabs().strip(" ") for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        number = extra_lines = 0
        try:
            for number, cells in enumerate(reader, 1):
                if reader.line_num > number + extra_lines:
                    extra_lines = reader.line_num - number
                    unquoted = (line.split(delimiter) for line in delimiter.join(cells).replace('"', "").splitlines())
                    if sum(map(self._is_device_row, unquoted)) > self._is_device_row(cells):
                        raise ValueError(f"row {number}: a quote is not closed, so it includes the devices below it")
                if number > self._max_rows:
                    raise ValueError(f"the file has more than the limit of {self._max_rows:,} rows")
                yield number, cells
        except csv.Error as error:
            raise ValueError(f"row {number + 1}: {error}; is a quote not closed?") from None

    def _parse_header(self, cells: list[str], delimiter: str) -> list[str]:
        if delimiter == " ":  # numpy.savetxt prefixes "# ", and a unit in brackets belongs to the name before it.
            cells = re.findall(r"[^\s#]+(?: [(\[]\w+[)\]])?", " ".join(cells))
        header = list(map(_normalize_column_name, cells))
        if "time_s" in self._required:
            candidates = sorted(filter(is_time_name, header), key=lambda name: (name != "time_s", "_" not in name))
            self.time_column = candidates[0] if candidates else "time_s"
        return ["time_s" if name == self.time_column else name for name in header]

    def _find_header(self) -> None:
        missing = expected = [*self._required, *METRES]
        for delimiter in ",;\t| ":
            rows, device_row = self._iter_rows(delimiter), None
            for number, cells in islice(rows, _MAX_TITLE_ROWS):
                header = self._parse_header(cells, delimiter)
                for coordinates in METRES, DEGREES:
                    columns = [*self._required, *coordinates]
                    if missing := min(missing, [name for name in columns if name not in header], key=len):
                        continue
                    if repeated := [name for name in (*columns, *self._optional) if header.count(name) > 1]:
                        raise ValueError(f"row {number}: the column {repeated[0]} appears twice")
                    if device_row:
                        raise ValueError(f"row {device_row} holds a device, but is above the header in row {number}")
                    self.header = header[: max(index for index, name in enumerate(header) if name) + 1]
                    self.coordinates, self._delimiter, self._rows = coordinates, delimiter, rows
                    return
                if self._is_device_row(cells):
                    device_row = device_row or number
        if next(self._iter_lines(), "").startswith("<"):
            raise ValueError("this looks like XML; SUMO's output is read as tracks, from a file that ends in .xml")
        detail = "" if missing is expected else f" (missing: {', '.join(missing)})"
        raise ValueError(f"no row names the columns {', '.join(expected)}{detail}; latitude and longitude also work")

    def _pad_row(self, number: int, cells: list[str]) -> bool:
        """Pad a data row in place to the header's width. Returns False for an empty row or a comment."""
        width = len(self.header)
        if not "".join(cells).strip() or self._is_comment(number, cells):
            return False
        if "".join(cells[width:]).strip():
            raise ValueError(f"row {number} has more values than the header; decimal commas need ';' between columns")
        if self._delimiter == " " and len(cells) < width:  # The missing value could be in any column.
            raise ValueError(f'row {number} has fewer values than the header; between spaces, write an empty one as ""')
        cells[:] = (cells + [""] * width)[:width]
        return True

    def _is_unit_row(self, cells: list[str]) -> bool:
        units = {normalize_cell(cells[self.header.index(name)]).strip("()[]") for name in self.coordinates}
        return units <= ({"m"} if self.coordinates == METRES else {"°", "deg", "degrees"})

    def _is_comment(self, number: int, cells: list[str]) -> bool:
        first = normalize_cell(cells[0])
        if not first.startswith("#") or _SPREADSHEET_ERROR.fullmatch(first):
            return False
        # No value of these columns starts with "#".
        if self.header[0] not in ("role", "time_s", *self.coordinates) and self._is_device_row(cells):
            raise ValueError(
                f"row {number}: {first!r:.40} could begin a comment or a device; drop the #, or delete the row"
            )
        return True
