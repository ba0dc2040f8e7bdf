"""The same networks in skorch, at its fastest."""

from itertools import pairwise

import torch
from skorch import NeuralNetClassifier
from torch import nn


class Network(nn.Sequential):
    def __init__(self, widths):
        layers = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())]
        super().__init__(*layers[:-1])


class WholeBatches:
    """Slices tensors that are on the device, where a DataLoader would collate row by row."""

    def __init__(self, dataset, batch_size, shuffle=False, device="cpu"):
        self.X = torch.as_tensor(dataset.X, device=device)
        self.y = torch.zeros(len(self.X)) if dataset.y is None else torch.as_tensor(dataset.y)
        self.y, self.batch_size, self.shuffle = self.y.to(device), batch_size, shuffle

    def __iter__(self):
        order = torch.randperm(len(self.X), device=self.X.device) if self.shuffle else slice(None)
        return zip(self.X[order].split(self.batch_size), self.y[order].split(self.batch_size))


def skorch_net(module, batch_size, n_epochs, device="cpu", **module_params):
    """With whole batches and fused Adam, and with no validation split and no callbacks."""
    return NeuralNetClassifier(
        module,
        **{f"module__{name}": value for name, value in module_params.items()},
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        optimizer__fused=True,
        lr=0.001,
        batch_size=batch_size,
        max_epochs=n_epochs,
        iterator_train=WholeBatches,
        iterator_train__shuffle=True,
        iterator_train__device=device,
        iterator_valid=WholeBatches,
        iterator_valid__batch_size=8192,
        train_split=None,
        callbacks="disable",
        verbose=0,
        device=device,
    )


def plain_skorch(n_columns, hidden, n_classes, batch_size, n_epochs, device="cpu"):
    return skorch_net(Network, batch_size, n_epochs, device, widths=(n_columns, *hidden, n_classes))
