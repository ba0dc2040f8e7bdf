"""A credit scorecard whose points make sense: signs that a lender can defend, and an offset.

Usage: python scorecard.py german.data
"""

import sys

import numpy as np
import pandas as pd
from sklearn.model_selection import cross_val_score

from sktorch_tab import LogisticRegression, LogisticRegressionCV
from sktorch_tab.inspection import coefficient_table

loans = pd.read_csv(sys.argv[1], sep=" ", header=None)
is_bad = loans[20] == 2

# A column for each step up a ladder, so that a bound on its sign makes the whole ladder monotone.
savings = loans[5].map({"A61": 0, "A62": 100, "A63": 500, "A64": 1000, "A65": 0})
years_employed = loans[6].map({"A71": 0, "A72": 0, "A73": 1, "A74": 4, "A75": 7})
ladders = {
    "savings": (savings, [100, 500, 1000]),
    "years employed": (years_employed, [1, 4, 7]),
    "instalment rate": (loans[7], [2, 3, 4]),
    "amount": (loans[4], [2000, 4000, 8000]),
}
X = pd.DataFrame(
    {
        f"{name} >= {step}": values >= step
        for name, (values, steps) in ladders.items()
        for step in steps
    }
    | {
        "overdrawn": loans[0] == "A11",
        "no checking account": loans[0] == "A14",
        "other instalment plans": loans[13] != "A143",
        "guarantor": loans[9] == "A103",
        "log months": np.log(loans[1]),
    }
)

lowers_risk = X.filter(regex="savings|employed|guarantor").columns
raises_risk = X.filter(regex="instalment|amount|overdrawn").columns
bounds = dict.fromkeys(lowers_risk, (None, 0)) | dict.fromkeys(raises_risk, (0, None))
bounds["log months"] = (1, 1)  # an offset: the odds of default grow in step with the term

free = LogisticRegression()
scorecard = LogisticRegressionCV(
    scoring="neg_log_loss",
    coef_bounds=bounds,
    penalty_factor={"overdrawn": 0, "no checking account": 0},  # known to matter, so not shrunk
)
aucs = {}
for name, model in {"Free": free, "Scorecard": scorecard}.items():
    aucs[name] = cross_val_score(model, X, is_bad, scoring="roc_auc").mean()
    print(f"{name}: 5-fold AUC {aucs[name]:.3f}")

# 600 points are odds of 50 good loans to 1 bad one, and every 20 more double those odds.
per_logit = -20 / np.log(2)
points = pd.DataFrame(
    {"Free": free.fit(X, is_bad).coef_[0], "Scorecard": scorecard.fit(X, is_bad).coef_[0]},
    X.columns,
).mul(per_logit)
print(f"Start from {600 + per_logit * (scorecard.intercept_[0] + np.log(50)):.0f} points, and add")
print(points.round().astype(int))

# Standard errors need a fit with no penalty, and no coefficient that a bound holds back.
kept = X.loc[:, scorecard.coef_[0] != 0]
plain = LogisticRegression(penalty=None, coef_bounds={"log months": (1, 1)}).fit(kept, is_bad)
print(coefficient_table(plain, kept, is_bad)[["odds_ratio", "p_value"]].round(3))
