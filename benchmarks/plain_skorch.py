"""The same networks in skorch, as its users write them."""

from itertools import pairwise

import torch
from skorch import NeuralNetClassifier
from torch import nn


class Network(nn.Sequential):
    def __init__(self, widths):
        layers = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())]
        super().__init__(*layers[:-1])


def plain_skorch(n_columns, hidden, n_classes, batch_size, n_epochs, device="cpu"):
    """With no validation split and no callbacks, which is skorch at its fastest."""
    return NeuralNetClassifier(
        Network,
        module__widths=(n_columns, *hidden, n_classes),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=0.001,
        batch_size=batch_size,
        max_epochs=n_epochs,
        iterator_train__shuffle=True,
        train_split=None,
        callbacks="disable",
        verbose=0,
        device=device,
    )
