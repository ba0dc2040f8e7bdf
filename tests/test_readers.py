"""The numbers and codes that each kind of cell is read as."""

import datetime
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from .helpers import make


def read(at_fit, at_predict=None, **options):
    """The numeric matrix that a model makes of one column."""
    X = at_fit if isinstance(at_fit, pl.DataFrame | pa.Table) else pd.DataFrame({"a": at_fit})
    model = make("mlp", max_iter=1, early_stopping=False, **options).fit(X, np.arange(len(X)) % 2)
    return model._read(X if at_predict is None else pd.DataFrame({"a": at_predict}))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1'234.5", 1234.5),
        ("1 234 567,5", 1234567.5),
        ("1\N{NARROW NO-BREAK SPACE}234,5 €", 1234.5),
        ("-$1,234.50", -1234.5),
        ("$ -3.5", -3.5),
        ("($3.50)", -3.5),
        ("$(3.50)", -3.5),
        ("\N{MINUS SIGN}2.5 %", -0.025),
        ("12,34,567.5", 1234567.5),
    ],
)
def test_documented_ways_of_writing_numbers(text, value):
    assert read([text, "7"])[:, 0].tolist() == [value, 7]


@pytest.mark.parametrize("text", ["5'11", "3 4", "1 23 456", "1'234 567", "3$4", "5%3", "1 1/2"])
def test_other_text_is_never_read_as_a_number(text):
    assert_array_equal(np.sort(read([text, "7.5"]), axis=0), [[1], [2]])  # two categories
    with pytest.raises(ValueError, match="cannot be read"):
        read([1.5, 7.5], [text])


def test_a_time_of_day_keeps_its_fraction_of_a_second():
    times = [datetime.time(0, 1, 2, 250_000), datetime.time(1)]
    assert read(times)[:, 0].tolist() == [62.25, 3600]


def test_levels_match_under_unicode_normalisation():
    composed, loose = (unicodedata.normalize(form, "São Tomé") for form in ("NFC", "NFD"))
    cells = [composed, loose, "São\N{NO-BREAK SPACE}Tomé", "Sao Tome"]
    assert read(cells, cells)[:, 0].tolist() == [2, 2, 2, 1]


@pytest.mark.parametrize(
    "spell",
    [
        lambda dates: dates,
        lambda dates: dates.astype(str),
        lambda dates: dates.astype(object),
        lambda dates: dates.astype("timestamp[s, tz=America/New_York][pyarrow]"),
        lambda dates: pl.from_pandas(dates.to_frame("a")),
        lambda dates: pa.table({"a": dates}),
    ],
)
def test_calendar_parts_use_the_clock_of_the_time_zone(spell):
    dates = pd.Series(
        pd.date_range("1969-03-01", periods=99, freq="4567min", tz="America/New_York")
    )
    dates[3] = pd.NaT
    seconds = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    parts = [dates.dt.day_of_year, dates.dt.day, dates.dt.day_of_week]
    expected = np.c_[seconds, *parts, dates.dt.hour + dates.dt.minute / 60]
    assert_allclose(read(spell(dates)), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("n_rows", [1, 99])
def test_dates_are_brought_to_the_time_zone_of_the_fit(n_rows):
    dates = pd.Series(pd.date_range("2021-01-01", periods=99, freq="4567min", tz="Asia/Tokyo"))
    in_utc = dates.dt.tz_convert("UTC")
    for other in (in_utc, in_utc.dt.strftime("%F %T UTC"), dates.dt.tz_localize(None)):
        assert_array_equal(read(dates, other[:n_rows]), read(dates)[:n_rows])


def test_free_text_is_named_even_if_a_phrase_repeats():
    notes = ["no comment"] * 40 + [f"call back {n}" for n in range(60)]
    with pytest.warns(UserWarning, match=r"Column 'a' is ignored.*apart from 1 that"):
        assert len(np.unique(read(notes))) == 2


@pytest.mark.parametrize("library", [pa.table, pl.DataFrame])
@pytest.mark.parametrize(
    "column",
    [
        pa.array([True, None, False] * 20),
        pa.array(["a", None, "b"] * 20).dictionary_encode(),
        pa.array([2**60, None, 2**61] * 20),
        pa.array([100, None, 200] * 20, pa.duration("ns")),
    ],
    ids=["boolean", "dictionary", "integer", "duration"],
)
def test_arrow_nulls_are_missing_alone_and_in_a_batch(library, column):
    X = library({"a": column})
    model = make("mlp").fit(X, np.arange(60) % 3)
    assert len(pd.unique(model._read(X)[:, 0])) == 3
    assert_array_equal(model._read(X[:3]), model._read(X)[:3])


def test_codes_may_have_a_few_strays_but_not_another_form():
    prices = [str(price) for price in range(1000, 1100)]
    assert np.isnan(read(prices, ["K1A", *prices])[:, 0]).sum() == 1
    with pytest.raises(ValueError, match="'1000 EUR' cannot be read"):
        read(prices, [f"{price} EUR" for price in prices])


def one_column(values):
    return pd.DataFrame({"rate": values})


def test_a_percent_sign_may_not_come_or_go_unnoticed(rng):
    points = rng.uniform(1, 20, 60).round(1)
    written, y = one_column([f"{each}%" for each in points]), points > 10
    model = make("mlp", max_iter=1).fit(written, y)
    assert_allclose(model.encode(one_column(points / 100)), model.encode(written))
    with pytest.raises(ValueError, match="'rate' had percent signs in training"):
        model.predict(one_column(points[:1]))
    assert model.encode(one_column([0.9])).item() == 0.9
    for plain in (points, points.astype(str)):
        with pytest.warns(UserWarning, match="'rate' had plain numbers in training"):
            model.fit(one_column(plain), y).predict(written)


def test_a_minus_may_follow_an_amount(rng):
    amounts = rng.normal(scale=2000, size=60).round(2)
    written = one_column([f"{abs(each):,.2f}{'-' * int(each < 0)}" for each in amounts])
    assert_allclose(
        make("mlp", max_iter=1).fit(written, amounts > 0).encode(written)[:, 0], amounts
    )


@pytest.mark.parametrize(
    "write",
    [
        "${:.1f}K".format,
        lambda x: f"{x:.1f}K" if x > 50 else f"{x:.0f}",
        lambda x: f"{pd.Timestamp('2022-01-01') + pd.Timedelta(days=x):%a, %d %b %Y %H:%M:%S}",
    ],
)
def test_amounts_and_dates_do_not_become_categories(write, rng):
    values = rng.uniform(1, 100, 200)
    with pytest.raises(ValueError, match="Column 'rate' holds"):
        make("mlp").fit(one_column([*map(write, values)]), values > 30)


def test_codes_may_differ_in_their_zeros():
    X = one_column(["250.0", "250.00", "V45"] * 20)
    model = make("mlp", max_iter=1).fit(X, X["rate"] == "250.00")
    assert len(np.unique(model.encode(X))) == 3
    model.fit(one_column(["123456789", "V45"] * 20), [0, 1] * 20)
    assert_allclose(*model.encode(one_column(["123456789", "123456789.00"])))


def test_one_row_as_a_dict_is_told_to_be_a_list():
    model = make("mlp", max_iter=1).fit(one_column([1.0, 2.0]), [0, 1])
    with pytest.raises(ValueError, match=r"\[row\]"):
        model.predict({"rate": 1.0})


def test_a_kind_of_container_is_recognised_once(monkeypatch):
    X = sp.csr_array(np.eye(4))
    model = make("exact").fit(X, [0, 1, 0, 1])
    monkeypatch.setattr("narwhals.from_native", None)
    assert_array_equal(model.predict(X), [0, 1, 0, 1])
