"""The benchmarks run without the data folder, and the manual's summary is that of its tables."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets, sources, summary


@pytest.fixture
def openml(monkeypatch):
    """Without the folder, and with made-up rows in place of OpenML's."""
    requests = []

    def fetch(data_id, **options):
        requests.append(data_id)
        X = pd.DataFrame(np.arange(5404 * 4).reshape(-1, 4)).add_prefix("V")
        labels = pd.Series(pd.Categorical(["1", "2"] * 2702))
        return X.assign(kind=labels), labels

    monkeypatch.delenv("SKTORCH_TAB_DATA", raising=False)
    monkeypatch.setattr(sources, "fetch_openml", fetch)
    datasets._table.cache_clear()
    yield requests
    datasets._table.cache_clear()


def test_a_set_is_fetched_once_and_split(openml):
    (X, y), (X_test, _) = (datasets.frame("phoneme", split) for split in ("train", "test"))
    assert openml == [1489]
    assert (X.shape, X_test.shape, set(y)) == ((3782, 5), (1622, 5), {"1", "2"})
    assert not set(X["V0"]) & set(X_test["V0"])


def test_other_data_cannot_pass_for_a_set(openml):
    with pytest.raises(ValueError, match=r"shape \(5404, 5\), not \(4601, 57\)"):
        datasets.frame("spambase")


def test_the_folder_comes_first_and_fills_the_gaps(openml, monkeypatch, tmp_path):
    names = ["phoneme", "htru2", "sms_spam bigrams", "100x5", "text 50x400"]
    assert list(datasets.available(names)) == ["phoneme", "100x5", "text 50x400"]
    (tmp_path / "accuracy").mkdir()
    for name in names[:2]:
        pd.DataFrame({"x": [1.0], "target": [0]}).to_parquet(tmp_path / f"accuracy/{name}.parquet")
    monkeypatch.setenv("SKTORCH_TAB_DATA", str(tmp_path))
    assert "htru2" in datasets.available(names)
    assert datasets.frame("phoneme")[0].shape == (1, 1)
    assert not openml


def test_the_summary_is_that_of_the_tables(capsys):
    summary.table()
    rows = capsys.readouterr().out.split("\n\n")[1]
    assert rows.count("\n") == len(summary.HEADLINES) + 2
    assert rows in (summary.DOCS / "benchmarks.md").read_text("utf-8")
