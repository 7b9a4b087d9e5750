import tarfile
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spinbench import DataInfo, DataSize, DataSource, InputError, Split, Task, read_text
from spinbench_plugins.tasks.splitting import SeedShares, rows_of

_ROWS, _COLUMNS = 20_640, 9
_TEST_SHARE = 0.2
_FILE = "cal_housing.data"


class CaliforniaHousing(SeedShares, Task):
    """Median house values, in $100,000, from scikit-learn's eight features (Pace and Barry)."""

    version = "1"
    folders = ("CaliforniaHousing", "california_housing")
    model_options = {"mlp": {"hidden": [256, 256]}}

    location: bool = Field(default=True, exclude_if=lambda location: location)
    """False leaves out the latitude and the longitude, in which the values are far from smooth."""

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # The Gaussian likelihood is too stiff for SGD at 0.1: on some seeds the first steps blow up
        # the dense output layer, and SPIN's fit diverges. The lower rate holds for every prior.
        return {"dense": {"lr": 0.01}, "fit": {"lr": 0.01} if protocol == "paper" else {}}

    def expected_size(self) -> DataSize | None:
        if self.disjoint_seeds or not self.location:
            return None
        test_rows = len(rows_of("test", _ROWS, _TEST_SHARE))
        return DataSize(DataInfo("regression", (_COLUMNS - 1,), 1), _ROWS - test_rows, test_rows)

    def load_published(self, split: str, source: DataSource) -> Split:
        if source.folder is None:
            features, values = _download(source.cache)
        else:
            features, values = _derive(_read_folder(source.folder))
        rows = rows_of(split, _ROWS, _TEST_SHARE)
        return Split(features[rows] if self.location else features[rows, :-2], values[rows])


def _derive(table: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """scikit-learn's features and target, from the columns of the published file."""
    longitude, latitude, age, rooms, bedrooms, people, households, income, value = table.T
    features = (
        *(income, age, rooms / households, bedrooms / households),
        *(people, people / households, latitude, longitude),
    )
    return np.column_stack(features), value / 100_000


def _read_folder(folder: Path) -> NDArray[Any]:
    candidates = (folder / _FILE, folder / "CaliforniaHousing" / _FILE, folder / "cal_housing.tgz")
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise InputError(
            f"{folder}: has neither {_FILE} nor cal_housing.tgz. "
            "Add one, or leave this folder out to download the data."
        )
    try:
        if path.suffix == ".tgz":
            table = _read_archive(path)
        else:
            table = _parse(read_text(path).splitlines())
    except (EOFError, KeyError, OSError, ValueError, tarfile.TarError, zlib.error) as error:
        reason = str(error).partition(";")[0].rstrip(".")
        raise InputError(
            f"{path}: is truncated or damaged ({reason}). Download it again."
        ) from error
    if table.shape != (_ROWS, _COLUMNS):
        raise InputError(
            f"{path}: is truncated or altered: it has {len(table)} rows of {table.shape[1]} "
            f"numbers, not {_ROWS} of {_COLUMNS}. Download it again."
        )
    return table


def _read_archive(path: Path) -> NDArray[Any]:
    with tarfile.open(path) as archive:
        member = archive.extractfile(f"CaliforniaHousing/{_FILE}")
        return _parse(member.readlines() if member else [])


def _parse(lines: Sequence[str] | Sequence[bytes]) -> NDArray[Any]:
    if not any(line.strip() for line in lines):
        return np.empty((0, 0))
    return np.loadtxt(lines, delimiter=",", ndmin=2)


def _download(cache: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    from sklearn.datasets import fetch_california_housing

    try:
        with warnings.catch_warnings(action="ignore"):  # one for each retry
            features, values = fetch_california_housing(data_home=cache, return_X_y=True)
    except OSError as error:
        raise InputError(
            f"california-housing: scikit-learn cannot download it ({error}). Check the connection, "
            f"or put {_FILE} in DIR/california-housing/ and pass --data DIR."
        ) from error
    return features, values
