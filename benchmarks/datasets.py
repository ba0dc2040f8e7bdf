"""Public data sets, from the folder in SKTORCH_TAB_DATA or from their sources; synthetic ones."""

import os
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .sources import SOURCES

MIDDLE = [
    "adult", "bank_marketing", "california_housing", "covertype_15k", "credit_default",
    "eeg_eye_state", "electricity", "hotel_bookings", "htru2", "hypothyroid", "letter",
    "online_shoppers", "optdigits", "phoneme", "segment", "spambase", "telco_churn", "wine_quality",
]  # fmt: skip
SMALL = [
    "alzheimers", "attrition", "australian", "bands", "bupa", "contraceptive", "ionosphere",
    "labour", "movement_libras", "orange_juice", "pima", "plebiscite", "vehicle",
]  # fmt: skip
LARGE = ["chemistry_grades", "flights", "lecture_ratings"]
TIMING = ["a9a", "hiva", "reuters_grain", "shuttle", "skin_segmentation", "sms_spam"]
MAX_MIDDLE_ROWS = 20_000


def _file(name):
    folder = os.environ.get("SKTORCH_TAB_DATA")
    return folder and next(Path(folder).glob(f"*/{name}.parquet"), None)


def available(names):
    """Without the public sets that no library fetches, unless the folder has them."""
    for name in names:
        public = name.split()[0]
        if public in MIDDLE + SMALL + TIMING and public not in SOURCES and not _file(public):
            print(f"Skipping {name}, which needs the data folder.", file=sys.stderr)
        else:
            yield name


@cache
def _table(name):
    if path := _file(name):
        return pd.read_parquet(path)
    table = SOURCES[name]()
    # The folder's splits have these sizes, but other rows.
    n_used = len(table) if name in LARGE else min(len(table), MAX_MIDDLE_ROWS)
    n_train = int(n_used * (0.8 if name in LARGE else 0.7))
    place = np.random.default_rng(0).permutation(len(table))
    return table.assign(
        split=np.select([place < n_train, place < n_used], ["train", "test"], "unused")
    )


def frame(name, *splits):
    """The raw features and the labels of a data set, or of its 'train' or 'test' rows."""
    table = _table(name)
    table = table[table["split"].isin(splits)] if splits else table
    return table.drop(columns=["target", "split"], errors="ignore"), table["target"].to_numpy()


def preprocessing(**one_hot):
    """What scikit-learn's models need in front of them."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False, **one_hot)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=categories
    )


def synthetic(n_rows, n_columns, n_classes=2, seed=0):
    """Correlated columns and noisy labels."""
    informative = max(n_columns // 2, 5)
    X, y = make_classification(
        n_rows,
        n_columns,
        n_informative=informative,
        n_redundant=min(n_columns // 10, n_columns - informative),
        n_classes=n_classes,
        flip_y=0.05,
        random_state=seed,
    )
    return np.ascontiguousarray(StandardScaler(copy=False).fit_transform(X)), y


@cache
def dense(name):
    """One-hot and standardised. A name such as '1000x24' or '5000x50x10' is synthetic."""
    if name[0].isdigit():
        return synthetic(*map(int, name.split("x")))
    X, y = frame(name)
    # Capping the levels keeps hotel_bookings' agent and company codes to a few hundred columns.
    X = StandardScaler().fit_transform(preprocessing(max_categories=64).fit_transform(X))
    return np.ascontiguousarray(X), pd.factorize(y, sort=True)[0]


def sparse(name):
    X, y = frame(name)
    matrix = TfidfVectorizer().fit_transform(X["text"]) if "text" in X else X.to_numpy(float)
    return sp.csr_matrix(matrix), pd.factorize(y, sort=True)[0]
