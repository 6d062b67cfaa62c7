from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from riemdask.chunked.dates import ranks, seconds_of
from riemdask.errors import InputError

DAYS = [datetime(2023, 5, 1, tzinfo=UTC) + timedelta(days=17 * n) for n in range(40)]
TIMES = [day + timedelta(minutes=97 * n) for n, day in enumerate(DAYS)]
DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"]
DATE_FORMATS += ["%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%d%b%Y"]
TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S UTC",
    "%d/%m/%y %H:%M",
    "%m/%d/%Y %I:%M %p",
]


@pytest.mark.parametrize("form", DATE_FORMATS + TIME_FORMATS)
def test_formats_that_people_save(form):
    dates = DAYS if form in DATE_FORMATS else TIMES
    found = seconds_of([date.strftime(form) for date in dates], "day")
    assert found.tolist() == [date.timestamp() for date in dates]


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["2024-03-31T02:00+01:00", "2024-03-31T03:00+02:00"], 0),
        (["2000-01-01", "9999-12-31"], 2_921_939),
        (["1/13/2024", "2/3/2024"], 21),
        (["2024-02", "2024-03"], 29),
        (["May 2024", "June 2024"], 31),
    ],
)
def test_zones_late_years_and_months(cells, days):
    assert np.diff(seconds_of(cells, "day")) == days * 86400


@pytest.mark.parametrize(
    "cells",
    [
        ["May", "June"],
        ["1.2.10", "1.3.11"],
        ["1001-01", "1002-02"],
        ["2018-19", "2011-12"],
        ["10-20", "20-30"],
        ["20220101_01", "20220102_02"],
        ["2024-01-01", "soon", "never"],
        [],
    ],
)
def test_words_that_only_resemble_dates(cells):
    assert seconds_of(cells, "day") is None


def test_nothing_is_guessed_unless_every_reading_gives_the_same():
    months = ["01/03/2024", "01/01/2024", "01/02/2024"]
    with pytest.raises(InputError, match=r"'01/03/2024'.*the day or the month first"):
        seconds_of(months, "day")
    assert ranks(np.array(months, object), "day").tolist() == [2, 0, 1]
    with pytest.raises(InputError, match="holds '2024-02-30' among dates"):
        seconds_of(["2024-02-28", "2024-02-29", "2024-02-30"], "day")
