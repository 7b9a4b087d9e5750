"""Reading each column of a table as numbers, dates or categories, a whole column at a time."""

from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spinbench_plugins.readers import dates
from spinbench_plugins.readers.grid import RawTable

ColumnKind = Literal["number", "date", "category"]
MOST_CATEGORIES = 100

_BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "\\n"]
_BLANKS_AMONG_NUMBERS = [*_BLANKS, "-", "?"]
_FEW_VALUES = 20
_FEWEST_REPEATS = 5
_WITH_UNIT = r"[-+]?\pN[\pN.,]* ?[^\pN\s]{1,6}"
_DECORATED_NUMBER = r"[-+\x{2212}($€£']*[.,]?\p{Nd}[\p{Nd}.,' ]*(e[-+]?\d+)?[ %)$€£-]*"
# By decimal mark. The other mark, a space or an apostrophe may group the thousands.
_NUMBER = {
    mark: rf"[-+\x{{2212}}]?(([1-9]\d{{0,2}}([{group} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
    r"(e[-+]?\d+)?"
    for mark, group in ((".", ","), (",", "."))
}


@dataclass(frozen=True)
class Column:
    """One column's values."""

    kind: ColumnKind
    values: NDArray[Any]
    """Numbers, or days since 1970, with NaN for blanks. For categories, positions in `labels`."""
    labels: tuple[str, ...] = ()
    """The distinct texts of a column of categories. A blank is the empty text."""
    notation: str | None = None
    """The decimal mark of numbers, or the format of dates, where they were written as text."""

    def is_blank(self) -> NDArray[Any]:
        if self.kind == "category":
            return np.take([not label for label in self.labels], self.values)
        return np.asarray(np.isnan(self.values))


@dataclass(frozen=True)
class ColumnReader:
    """Reads the columns of one table. `decimal` and `day_first` settle what is ambiguous."""

    table: RawTable
    decimal: str | None = None
    day_first: bool | None = None

    def read(self, name: str, allow_dates: bool = True) -> Column:
        """The column as whatever most of it is.

        One that is mostly numbers must be all numbers: as categories it would fail silently.
        """
        cells = self.table.columns[name]
        if (plain := self._plain_numbers(name)) is not None:
            return plain
        if _is_stored_date(cells) and allow_dates and len(cells.unique()) > MOST_CATEGORIES + 1:
            return self.dates(name)
        column = self.categories(name)
        labels = _blank_as_null(pa.array(column.labels, pa.string()))
        counts = np.bincount(column.values) * np.asarray(labels.is_valid())

        def mostly(pattern: str) -> bool:
            return bool(2 * counts[_matching(labels, pattern)].sum() >= counts.sum())

        if counts.any() and (_is_stored_date(cells) or mostly(dates.PATTERN)):
            # A few dates that recur all through, as a survey's waves do, stay categories.
            recurring = counts[counts > 0]
            few = len(recurring) <= MOST_CATEGORIES and recurring.min() >= _FEWEST_REPEATS
            return self.dates(name) if allow_dates and not few else column
        pattern = _DECORATED_NUMBER
        # 1st, 2nd and 3rd are categories. Hundreds of values such as 1.5kg are not.
        if np.count_nonzero(counts) > _FEW_VALUES:
            pattern += f"|{_WITH_UNIT}"
        return self.numbers(name) if mostly(pattern) else column

    def categories(self, name: str) -> Column:
        cells = self.table.columns[name]
        if cells.type.num_fields:  # lists and records cannot be compared as they are
            cells = _as_text(cells)
        distinct = cells.unique()
        texts = _blank_as_null(_as_text(distinct), _BLANKS).fill_null("")
        labels = texts.unique()
        positions = np.asarray(pc.index_in(texts, labels))
        values = positions[np.asarray(pc.index_in(cells, distinct))]
        return Column("category", values, tuple(labels.to_pylist()))

    def dates(self, name: str, known_format: str | None = None) -> Column:
        cells = self.table.columns[name]
        if _is_stored_date(cells):
            return Column("date", dates.days_since_1970(cells.to_pandas()))
        texts = _blank_as_null(_as_text(cells))
        distinct = texts.unique().drop_null()
        if not len(distinct):
            return Column("date", np.full(len(cells), np.nan))
        positions = np.asarray(pc.index_in(texts, distinct).fill_null(len(distinct)))
        readings = {
            date_format: np.append(days, np.nan)[positions]
            for date_format, days in dates.readings(distinct.to_pandas(), self.day_first).items()
        }
        date_format, *rivals = [known_format] if known_format in readings else readings
        days = readings[date_format]
        if len(unread := np.flatnonzero(np.isinf(days))):
            problem = "is not a date in the same form as the others. Write it as 2024-12-31"
            self._refuse(name, unread[0], problem)
        for rival in rivals:
            if len(differing := np.flatnonzero(np.nan_to_num(days - readings[rival]))):
                problem = "may start with the day or the month. Set day_first = true or false"
                self._refuse(name, differing[0], problem)
        return Column("date", days, notation=date_format)

    def numbers(self, name: str, known_mark: str | None = None) -> Column:
        if (plain := self._plain_numbers(name)) is not None:
            return plain
        texts = _blank_as_null(_as_text(self.table.columns[name]))
        readings = {mark: _numbers(texts, mark) for mark in self.decimal or _NUMBER}
        unread = {mark: np.flatnonzero(np.isinf(values)) for mark, values in readings.items()}
        mark = min(unread, key=lambda mark: len(unread[mark]))
        if len(unread[mark]):
            problem = "is not a plain number. Write it as 1234.5, or leave it blank"
            self._refuse(name, unread[mark][0], problem)
        if len(readings) == 2 and not any(map(len, unread.values())):
            differing = np.flatnonzero(np.nan_to_num(readings["."] - readings[","]))
            if len(differing):
                row = int(differing[0])
                mark = self._settle_mark(name, row, texts[row].as_py(), known_mark)
        return Column("number", readings[mark], notation=mark)

    def _settle_mark(self, name: str, row: int, text: str, known_mark: str | None) -> str:
        """The decimal mark of a column in which every number, like 1,234, can be read with both."""
        if "." in text and self.table.separator != ";":
            return "."
        certain: set[str] = set()
        for cells in self.table.columns.values():
            if _is_stored_number(cells):
                certain.add(".")
                continue
            texts = _as_text(cells)
            point, comma = (_matching(texts, _NUMBER[mark]) for mark in ".,")
            if (point & ~comma).any():
                certain.add(".")
            if (comma & ~point).any():
                certain.add(",")
        if len(certain) == 1:
            return certain.pop()
        if known_mark is None:
            self._refuse(name, row, 'reads two ways. Set decimal = "." or ","')
        return known_mark

    def _plain_numbers(self, name: str) -> Column | None:
        """The column, if it is stored as numbers or pyarrow can read it as such without help."""
        cells = self.table.columns[name]
        if _is_stored_number(cells):
            values = np.asarray(cells.cast(pa.float64(), safe=False).fill_null(np.nan))
            if len(infinite := np.flatnonzero(np.isinf(values))):
                self._refuse(name, infinite[0], "is not a plain number. Leave it blank")
            return Column("number", values)
        if not _is_text(cells):
            return None
        point_may_group = self.decimal == "," or (self.table.separator == ";" and not self.decimal)
        if point_may_group and pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        # The first cells rule out most columns of text at little cost.
        if _finite_floats(_blank_as_null(cells[:100])) is None:
            return None
        parsed = _finite_floats(cells)
        if parsed is None and (parsed := _finite_floats(_blank_as_null(cells))) is None:
            return None
        return Column("number", np.asarray(parsed.fill_null(np.nan)), notation=".")

    def _refuse(self, name: str, row: int, problem: str) -> NoReturn:
        cell = " ".join(str(self.table.columns[name][row].as_py()).split())
        self.table.fail(
            f"{self.table.where(row)}: '{cell[:80]}' in the column '{name}' {problem}. "
            f'Or take the column as categories with text = ["{name}"], or drop = ["{name}"].'
        )


def _is_text(cells: Any) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _is_stored_number(cells: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(cells.type) for test in tests)


def _is_stored_date(cells: Any) -> bool:
    return bool(pa.types.is_date(cells.type) or pa.types.is_timestamp(cells.type))


def _as_text(cells: Any) -> Any:
    """Trimmed, and with each run of white space as one space."""
    if not _is_text(cells):
        texts = [None if cell is None else str(cell) for cell in cells.to_pylist()]
        cells = pa.array(texts, pa.string())
    spaced = pc.replace_substring_regex(cells.fill_null(""), r"[\s\pZ\v\x1c-\x1f\x85]+", " ")
    return pc.utf8_trim(spaced, " ")


def _blank_as_null(texts: Any, blanks: list[str] = _BLANKS_AMONG_NUMBERS) -> Any:
    is_blank = pc.is_in(pc.ascii_lower(texts), pa.array(blanks, texts.type))
    return pc.if_else(is_blank, None, texts) if pc.any(is_blank).as_py() else texts


def _matching(texts: Any, pattern: str) -> NDArray[Any]:
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True)
    return np.asarray(found.fill_null(False), dtype=bool)


def _finite_floats(texts: Any) -> Any:
    """The texts as pyarrow reads them, or None unless all are finite numbers."""
    try:
        parsed = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if pc.all(pc.is_finite(parsed)).as_py() is False else parsed


def _numbers(texts: Any, mark: str) -> NDArray[Any]:
    """NaN for a blank, and infinity for what cannot be read with this decimal mark."""
    is_unread = ~_matching(texts, _NUMBER[mark]) & np.asarray(texts.is_valid())
    plain = pc.if_else(is_unread, "inf", texts)
    group = "," if mark == "." else "."
    for old, new in ((group, ""), (" ", ""), ("'", ""), ("\u2212", "-"), (mark, ".")):
        plain = pc.replace_substring(plain, old, new)
    return np.asarray(plain.cast(pa.float64()).fill_null(np.nan))
