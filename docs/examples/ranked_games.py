"""Logistic regression against a ReLU network with and without dropout, on a GPU if there is one.

Usage: python ranked_games.py high_diamond_ranked_10min.csv
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd
import torch
from sklearn.model_selection import train_test_split

from sktorch_tab import LogisticRegression, MLPClassifier
from sktorch_tab.plotting import plot_history

X = pd.read_csv(sys.argv[1]).drop(columns="gameId")
y = X.pop("blueWins")
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
X, X_val, y, y_val = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)

device = "cuda" if torch.cuda.is_available() else "cpu"
sgd = {"solver": "sgd", "lr": 0.005, "batch_size": 128, "max_iter": 40}
sgd |= {"device": device, "random_state": 0}
relu = {"hidden_layer_sizes": (64,), "activation": "relu", "n_estimators": 1, "embedding": None}
models = {
    "Logistic regression": LogisticRegression(**sgd),
    "ReLU network": MLPClassifier(**relu, **sgd, dropout=0),
    "ReLU network with dropout": MLPClassifier(**relu, **sgd, dropout=0.3),
}

figure, axes = plt.subplots(1, 3, figsize=(13, 4), sharey=True, layout="constrained")
accuracies = {}
for (name, model), ax in zip(models.items(), axes):
    accuracies[name] = model.fit(X, y, X_val=X_val, y_val=y_val).score(X_test, y_test)
    print(f"{name} on {model.device_}: test accuracy {accuracies[name]:.3f}")
    plot_history(model, ax=ax).set_title(name)
figure.savefig("ranked_games_history.png")
