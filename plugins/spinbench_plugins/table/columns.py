"""Reading each column of a table as numbers, dates or categories, a whole column at a time."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spinbench_plugins.table import dates
from spinbench_plugins.table.grid import RawTable, is_text

ColumnKind = Literal["number", "date", "category"]
MOST_CATEGORIES = 100

_BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "\\n"]
_BLANKS_AMONG_NUMBERS = [*_BLANKS, "-", "?"]
_FEW_VALUES = 20
_FEWEST_REPEATS = 5
_WITH_UNIT = r"[-+]?\pN[\pN.,]* ?[^\pN\s]{1,6}"
_DECORATED_NUMBER = r"[-+\x{2212}($€£']*[.,]?\p{Nd}[\p{Nd}.,' ]*(e[-+]?\d+)?[ %)$€£-]*"
_POINT_MAY_GROUP = r"[^.]*|[-+]?[1-9]\d{0,2}\.\d{3}"
_MOST_MARKS = 3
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
    """The decimal mark of numbers, or the format of dates, where the text shows one."""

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
    trained_separator: str | None = None
    """For a table to predict for: that of the training table."""
    is_version_1: bool = False
    """For stored rows of that version of the task, which took every point as a decimal one."""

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
        if mostly(pattern):
            return self.numbers(name)
        # Numbers that are mostly missing, with a mark that is not known.
        marks = _matching(labels, r"\PN+")
        numerals = _matching(labels, _DECORATED_NUMBER).sum()
        has_only_marks = numerals + marks.sum() == np.count_nonzero(counts)
        is_numbers = has_only_marks and marks.sum() <= _MOST_MARKS and numerals > _FEW_VALUES
        return self.numbers(name) if is_numbers and not self.is_version_1 else column

    def categories(self, name: str) -> Column:
        cells = self.table.columns[name]
        if cells.type.num_fields:  # lists and records cannot be compared as they are
            cells = _as_text(cells)
        distinct = cells.unique()
        texts = _blank_as_null(_as_text(distinct), _BLANKS).fill_null("")
        if not self.is_version_1:
            # pandas writes 20 as 20.0 wherever a column has a blank.
            whole = pc.replace_substring_regex(texts, r"^(-?\d+)[.,]0$", r"\1")
            texts = pc.if_else(pc.is_in(whole, texts), whole, texts)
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

        def read_as(day_first: bool | None) -> dict[str, NDArray[Any]]:
            found = dates.readings(distinct.to_pandas(), day_first)
            return {form: np.append(days, np.nan)[positions] for form, days in found.items()}

        readings = read_as(self.day_first)
        if (trained_order := dates.is_day_first(known_format)) is not None:
            readings = self._as_trained(name, read_as(trained_order), readings)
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

    def _as_trained(
        self, name: str, trained: dict[str, NDArray[Any]], free: dict[str, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        """Dates in another order than training's are read only if none of them reads both ways."""
        ours, theirs = next(iter(trained.values())), next(iter(free.values()))
        if not np.isinf(ours).any():
            return trained
        if (np.isfinite(ours) & (ours != theirs)).any():
            problem = "has day and month in another order than in training. Write it as 2024-12-31"
            self._refuse(name, int(np.isinf(ours).argmax()), problem)
        return free

    def numbers(self, name: str, known_mark: str | None = None) -> Column:
        if (plain := self._plain_numbers(name)) is not None:
            return plain
        texts = _blank_as_null(_as_text(self.table.columns[name]))
        readings = {mark: _numbers(texts, mark) for mark in self._given_mark or _NUMBER}
        unread = {mark: np.flatnonzero(np.isinf(values)) for mark, values in readings.items()}
        mark = min(unread, key=lambda mark: len(unread[mark]))
        if len(unread[mark]):
            self._refuse_text(name, texts, unread[mark])
        if len(readings) == 1:
            return Column("number", readings[mark], notation=mark)

        with np.errstate(invalid="ignore"):
            gaps = readings["."] - readings[","]
        two_way = np.flatnonzero(np.isfinite(gaps) & (gaps != 0))
        is_open = not any(map(len, unread.values()))
        if not len(two_way):
            return Column("number", readings[mark], notation=None if is_open else mark)
        row = int(two_way[0])
        if known_mark and self.table.separator:
            mark = self._trained_mark(name, row, known_mark, self._marks if is_open else {mark})
        elif is_open:
            mark = self._settle_mark(name, row, texts)
        return Column("number", readings[mark], notation=mark)

    @property
    def _given_mark(self) -> str | None:
        """`decimal` describes the training table, and so any that has the same separator."""
        return self.decimal if self.trained_separator in (None, self.table.separator) else None

    def _trained_mark(self, name: str, row: int, trained: str, shown: set[str]) -> str:
        """A number such as 1.872 is read as in training, unless the file is of another kind."""
        if self.table.separator == self.trained_separator:
            is_contrary = bool(shown) and trained not in shown
        elif len(shown) == 1:
            return next(iter(shown))
        else:
            is_contrary = (self.table.separator, trained) in ((";", "."), (",", ","))
        if is_contrary:
            problem = f"reads two ways. Save the file as in training, with decimal '{trained}'"
            self._refuse(name, row, problem)
        return trained

    def _settle_mark(self, name: str, row: int, texts: Any) -> str:
        """The decimal mark of a column in which every number, like 1,234, can be read with both."""
        separator, marks = self.table.separator, self._marks
        if "." in texts[row].as_py() and separator != ";":
            # 880 beside 1.872 is how thousands look, and seldom how decimals do.
            may_group = separator != "," and _matching(texts, r"-?[1-9]\d\d?\d").any()
            is_doubted = "." not in marks and ("," in marks or may_group)
            if self.is_version_1 or not separator or not is_doubted:
                return "."
            marks = set() if separator == "," else marks
        if len(marks) != 1:
            self._refuse(name, row, 'reads two ways. Set decimal = "." or ","')
        return next(iter(marks))

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that some number in the table can only be read with."""
        certain: set[str] = set()
        for cells in self.table.columns.values():
            if _is_stored_number(cells):
                certain.add(".")
                continue
            texts = _as_text(cells.unique() if is_text(cells) else cells)
            point, comma = (_matching(texts, _NUMBER[mark]) for mark in ".,")
            if (point & ~comma).any():
                certain.add(".")
            if (comma & ~point).any():
                certain.add(",")
        return certain

    def _plain_numbers(self, name: str) -> Column | None:
        """The column, if it is stored as numbers or pyarrow can read it as such without help."""
        cells = self.table.columns[name]
        if _is_stored_number(cells):
            values = np.asarray(cells.cast(pa.float64(), safe=False).fill_null(np.nan))
            if len(infinite := np.flatnonzero(np.isinf(values))):
                self._refuse(name, infinite[0], "is not a plain number. Leave it blank")
            return Column("number", values)
        # The first cells rule out most columns of text at little cost.
        if not is_text(cells) or _finite_floats(_blank_as_null(cells[:100])) is None:
            return None
        has_point = pc.any(pc.match_substring(cells, ".")).as_py()
        if has_point and self._given_mark != ".":
            may_group = all(
                _matching(some, _POINT_MAY_GROUP).all() for some in (cells[:100], cells)
            )
            is_new = self.trained_separator is not None
            if self._given_mark or is_new or (may_group and self.table.separator):
                return None
        parsed = _finite_floats(cells)
        if parsed is None and (parsed := _finite_floats(_blank_as_null(cells))) is None:
            return None
        notation = "." if has_point else None
        return Column("number", np.asarray(parsed.fill_null(np.nan)), notation=notation)

    def _refuse_text(self, name: str, texts: Any, rows: NDArray[Any]) -> NoReturn:
        others = texts.take(rows).unique()
        marks = others.filter(_matching(others, r"\PN+")).to_pylist()[:_MOST_MARKS]
        advice = "Write it as 1234.5, or leave it blank"
        if texts[rows[0]].as_py() in marks and self.trained_separator is None:
            listed = json.dumps(marks, ensure_ascii=False)
            advice = f"If it stands for a missing value, set missing = {listed}"
        self._refuse(name, rows[0], f"is not a plain number. {advice}")

    def _refuse(self, name: str, row: int, problem: str) -> NoReturn:
        cell = " ".join(str(self.table.columns[name][row].as_py()).split())
        options = f' Or take the column as categories with text = ["{name}"], or drop = ["{name}"].'
        self.table.fail(
            f"{self.table.where(row)}: '{cell[:80]}' in the column '{name}' {problem}."
            + (options if self.trained_separator is None else "")
        )


def spelled(value: str | float) -> str:
    """A class or a mark as text. A whole number has no point."""
    return value if isinstance(value, str) else f"{value:.15g}"


def _is_stored_number(cells: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(cells.type) for test in tests)


def _is_stored_date(cells: Any) -> bool:
    return bool(pa.types.is_date(cells.type) or pa.types.is_timestamp(cells.type))


def _as_text(cells: Any) -> Any:
    """Trimmed, and with each run of white space as one space."""
    if not is_text(cells):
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
