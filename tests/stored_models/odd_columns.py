"""Columns that format 1 read in its own way. Commit ed268e9's readers made `odd_columns.pkl`."""

import numpy as np
import pandas as pd


def odd_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "height": [f"{inches // 12}'{inches % 12}" for inches in rng.integers(60, 78, 300)],
            "town": rng.choice(["Tom\u00e9", "Tome\u0301", "Paris", None], 300),
            "shop": [f"s{each}" for each in rng.integers(0, 70, 300)],
            "postcode": [f"{each:05}" for each in rng.integers(0, 9, 300)],
            "seen": pd.date_range("2020-01-01", periods=300, freq="517min", tz="Asia/Tokyo"),
            "empty": None,
        }
    )
    return X, rng.integers(0, 2, 300)
