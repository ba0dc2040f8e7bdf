"""Other classifiers at their defaults, each behind what it needs to take a raw frame like X."""

from functools import partial

import torch
from sklearn import linear_model, neural_network
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from .datasets import preprocessing


def _text_columns(X):
    return list(X.select_dtypes(exclude=["number", "bool", "datetime"]))


def _without_dates_or_missing_text(X):
    """With each date's parts, and a word for missing text."""
    for name, dates in X.select_dtypes("datetime").items():
        parts = {
            part: getattr(dates.dt, part) for part in ("day_of_year", "day", "weekday", "hour")
        }
        X = X.assign(**{name: dates.astype("int64") / 1e9}, **parts)
    return X.fillna(dict.fromkeys(_text_columns(X), "missing"))


def catboost(X):
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(verbose=0, cat_features=_text_columns(X), allow_writing_files=False)
    return make_pipeline(FunctionTransformer(_without_dates_or_missing_text), model)


def _pytabkit(name, X, **settings):
    """It stops on log loss here, not on accuracy. Gaps, which it refuses, are filled and marked."""
    import pytabkit

    imputer = make_column_transformer(
        (
            SimpleImputer(strategy="median", add_indicator=True),
            make_column_selector(dtype_include="number"),
        ),
        remainder="passthrough",
    ).set_output(transform="pandas")
    settings |= {"random_state": 0, "n_threads": torch.get_num_threads()}
    model = getattr(pytabkit, name)(val_metric_name="cross_entropy", **settings)
    return make_pipeline(FunctionTransformer(_without_dates_or_missing_text), imputer, model)


PEERS = {
    "CatBoost": catboost,
    # Label smoothing, RealMLP's default, helps its accuracy at the cost of its log loss.
    "RealMLP": partial(_pytabkit, "RealMLP_TD_Classifier", use_ls=False),
    "TabM": partial(_pytabkit, "TabM_D_Classifier", num_emb_type="pwl"),
    "LogisticRegressionCV": lambda X: make_pipeline(
        preprocessing(), linear_model.LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    ),
    "scikit-learn MLP": lambda X: make_pipeline(
        preprocessing(), neural_network.MLPClassifier(random_state=0)
    ),
}
