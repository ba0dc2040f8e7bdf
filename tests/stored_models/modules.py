"""Write `modules.pkl`: format 2 of a built module, an instance and a multilabel MLP.

Usage, from the repository's root: python -m tests.stored_models.modules
"""

import pickle
from pathlib import Path

from torch import nn

from ..helpers import make
from .make import wine

if __name__ == "__main__":
    X, y = wine(raw=True)
    instance = nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    models = [
        make("module", module__width=4).fit(X, y),
        make("module", module=instance).fit(X, y),
        make("mlp", hidden_layer_sizes=4).fit(X, y[:, None] == ["a", "b"]),
    ]
    with open(Path(__file__).with_name("modules.pkl"), "xb") as file:
        pickle.dump([(model, model.predict_proba(X)) for model in models], file)
