"""Logistic regression by full-batch SGD, from a search to a saved model.

Usage: python match_outcomes.py league_of_legends_data_large.csv
"""

import sys

import joblib
import pandas as pd
from sklearn.metrics import classification_report, confusion_matrix, log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from sktorch_tab import BatchedGridSearchCV, LogisticRegression, ModuleClassifier
from sktorch_tab.inspection import importance_table
from sktorch_tab.plotting import plot_report, plot_search

X = pd.read_csv(sys.argv[1])
y = X.pop("win")
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=42)

sgd = LogisticRegression(
    solver="sgd", lr=0.01, weight_decay=0.01, batch_size=-1, max_iter=2000, tol=0,
    lr_schedule="constant",
)  # fmt: skip
model = Pipeline([("scale", StandardScaler()), ("sgd", sgd)]).fit(X, y)
training_loss, accuracy = log_loss(y, model.predict_proba(X)), model.score(X_test, y_test)
print(f"Training loss {training_loss:.4f}, test accuracy {accuracy:.3f}")
print("Guessing has a loss of 0.6931: this file has almost no signal, and what follows is noise.")

# The same model as it is often written by hand.
by_hand = ModuleClassifier(
    nn.Sequential(nn.Linear(X.shape[1], 1), nn.Sigmoid()), output="probabilities",
    criterion=nn.BCELoss(), solver="sgd", lr=0.01, weight_decay=0.01, batch_size=-1, max_iter=1000,
    early_stopping=False, lr_schedule="constant",
)  # fmt: skip
module_loss = log_loss(y, by_hand.fit(X, y).predict_proba(X))
print(f"One nn.Linear with a sigmoid: training loss {module_loss:.4f}")

search = BatchedGridSearchCV(model, {"sgd__lr": [0.01, 0.05, 0.1]}).fit(X, y)
predicted = search.predict(X_test)
print("Best:", search.best_params_)
print(confusion_matrix(y_test, predicted))
print(f"ROC AUC {roc_auc_score(y_test, search.predict_proba(X_test)[:, 1]):.3f}")
print(classification_report(y_test, predicted))

joblib.dump(search.best_estimator_, "match_outcomes.joblib")
reloaded = joblib.load("match_outcomes.joblib")
print("The reloaded model agrees:", (reloaded.predict(X_test) == predicted).all())
print(importance_table(reloaded))
plot_report(reloaded, X_test, y_test).savefig("match_outcomes_report.png")
plot_search(search).figure.savefig("match_outcomes_search.png")
