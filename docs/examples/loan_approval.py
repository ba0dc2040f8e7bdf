"""A deep network behind a ColumnTransformer, against the default and a module on the raw frame.

Usage: python loan_approval.py loan_prediction_train.csv
"""

import sys
from itertools import pairwise

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

from sktorch_tab import MLPClassifier, ModuleClassifier
from sktorch_tab.plotting import plot_importances


class DeepNetwork(nn.Module):
    def __init__(self, n_features):
        super().__init__()
        sizes = pairwise([n_features, 64, 64, 32, 32])
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in sizes)
        self.dropout, self.last = nn.Dropout(0.15), nn.Linear(32, 1)

    def forward(self, x):
        for layer in self.hidden:
            x = self.dropout(layer(x).relu())
        return self.last(x)


X = pd.read_csv(sys.argv[1]).drop(columns="Loan_ID")
y = X.pop("Loan_Status")

numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
text = make_pipeline(
    SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
)
columns = make_column_transformer(
    (numbers, make_column_selector(dtype_include="number")),
    (text, make_column_selector(dtype_exclude="number")),
    verbose_feature_names_out=False,
)
network = MLPClassifier(
    (64, 64, 32, 32), "relu", dropout=0.15, solver="sgd", lr=0.1, momentum=0.8, weight_decay=1e-6,
    batch_size=64, n_estimators=1, embedding=None, n_iter_no_change=30, random_state=0,
)  # fmt: skip
models = {
    "Pipeline": make_pipeline(columns, network),
    "Raw frame": MLPClassifier(random_state=0),
    "Own module": ModuleClassifier(DeepNetwork, random_state=0),
}

print(f"Always guessing yes: accuracy {(y == 'Y').mean():.3f}")
accuracies = {}
for name, model in models.items():
    accuracies[name] = cross_val_score(model, X, y, cv=5).mean()
    print(f"{name}: 5-fold accuracy {accuracies[name]:.3f}")
plot_importances(models["Pipeline"].fit(X, y)).figure.savefig("loan_approval_importances.png")
