"""A sigmoid network by full-batch Adam, and the classical table of coefficients.

Usage: python admissions.py binary.csv
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import train_test_split

from sktorch_tab import LogisticRegression, MLPClassifier
from sktorch_tab.inspection import coefficient_table
from sktorch_tab.plotting import plot_history

features = pd.get_dummies(pd.read_csv(sys.argv[1]), columns=["rank"], drop_first=True)
labels = features.pop("admit")
X, X_test, y, y_test = train_test_split(features, labels, stratify=labels, random_state=0)

network = MLPClassifier(
    128, "logistic", solver="adam", lr=0.001, batch_size=-1, max_iter=500, n_estimators=1,
    embedding=None, dropout=0, early_stopping=False, lr_schedule="constant", random_state=0,
)  # fmt: skip
# Without early stopping the validation rows are only watched, so they can be the test rows.
accuracy = network.fit(X, y, X_val=X_test, y_val=y_test).score(X_test, y_test)
history = pd.DataFrame(network.history_).set_index("epoch")
print(history[["train_loss", "train_acc", "valid_loss", "valid_acc"]].iloc[49::50].round(3))
print(f"Test accuracy {accuracy:.3f}")

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for metric, ax in zip(["loss", "acc"], axes):
    plot_history(network, metric=metric, ax=ax)
figure.savefig("admissions_history.png")

table = coefficient_table(LogisticRegression(penalty=None).fit(features, labels), features, labels)
print(table[["coef", "std_error", "p_value", "odds_ratio"]].round(6))
