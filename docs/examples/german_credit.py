"""Logistic regression by full-batch Adam, beside the exact fit. The labels are 1 and 2.

Usage: python german_credit.py german.data-numeric
"""

import sys

import numpy as np
from sklearn.model_selection import cross_val_score

from sktorch_tab import LogisticRegression
from sktorch_tab.plotting import plot_history

table = np.loadtxt(sys.argv[1])
X, y = table[:, :-1], table[:, -1].astype(int)

adam = LogisticRegression(solver="adam", lr=0.05, batch_size=-1, max_iter=1000, tol=0)
exact = LogisticRegression()
accuracies = {}
for name, model in {"Adam": adam, "Exact": exact}.items():
    accuracies[name] = cross_val_score(model, X, y, cv=5).mean()
    print(f"{name}: 5-fold accuracy {accuracies[name]:.3f}")

difference = np.abs(adam.fit(X, y).coef_ - exact.fit(X, y).coef_).max()
print(f"Both minimise one function: their coefficients differ by at most {difference:.1e}")
plot_history(adam).figure.savefig("german_credit_history.png")
