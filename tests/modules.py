"""Modules and criteria as users write them."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, n_features, n_classes, width=16):
        super().__init__()
        self.first, self.norm = nn.Linear(n_features, width), nn.BatchNorm1d(width)
        self.second, self.last = nn.Linear(width, width), nn.Linear(width, n_classes)
        self.drop = nn.Dropout(0.2)

    def forward(self, x):
        x = self.norm(self.first(x)).relu()
        return self.last(x + self.drop(self.second(x).relu()))


class Tied(nn.Module):
    """A layer that is used twice, a weight in two layers, a frozen layer and an unused one."""

    def __init__(self, n_features, n_classes):
        super().__init__()
        self.frozen, twice = nn.Linear(n_features, 16).requires_grad_(False), nn.Linear(16, 16)
        self.middle = nn.Sequential(twice, nn.Tanh(), twice, nn.Tanh(), nn.Linear(16, 16))
        self.middle[4].weight = twice.weight
        self.last, self.unused = nn.Linear(16, n_classes), nn.Linear(2, 2)

    def forward(self, x):
        return self.last(self.middle(self.frozen(x)))


class Binned(nn.Module):
    def __init__(self, n_features, n_classes, sparse=False):
        super().__init__()
        self.register_buffer("edges", torch.linspace(-1.5, 1.5, 7), persistent=False)
        self.register_buffer("starts", 8 * torch.arange(n_features))
        self.table = nn.Embedding(8 * n_features, n_classes, sparse=sparse)
        nn.init.normal_(self.table.weight, std=0.1)

    def forward(self, x):
        return self.table((x[..., None] > self.edges).sum(-1) + self.starts).sum(1)


def lazy(n_classes):
    return nn.Sequential(
        nn.LazyLinear(16), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(n_classes)
    )


class Noisy(nn.Module):
    """It draws from NumPy and torch, works in place, and reaches a layer through a lambda."""

    def __init__(self, n_features, n_classes):
        super().__init__()
        self.mixing = torch.tensor(np.random.normal(size=(n_features, 12))).float()
        self.last = nn.utils.parametrizations.weight_norm(nn.Linear(12, n_classes))
        self.head = lambda x: self.last(x)

    def forward(self, x):
        return self.head(x.add_(0.1 * self.training * torch.randn(x.shape)) @ self.mixing)


class Attention(nn.Module):
    def __init__(self, n_features, n_classes):
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(2, n_features, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.last = nn.Linear(8 * n_features, n_classes)

    def forward(self, x):
        return self.last(self.block(x[..., None] * self.tokens[0] + self.tokens[1]).flatten(1))


class Branches(nn.Linear):
    def __init__(self, n_features, n_classes):
        super().__init__(n_features, n_classes)

    def forward(self, x):
        output = super().forward(x)
        return output / 2 if output.abs().max().item() > 3 else output


class Anneals(Branches):
    def __init__(self, n_features, n_classes):
        super().__init__(n_features, n_classes)
        self.temperature = 2.0

    def forward(self, x):
        self.temperature *= 0.99**self.training
        return nn.Linear.forward(self, x) / self.temperature


class Reassigns(Branches):
    def __init__(self, n_features, n_classes):
        super().__init__(n_features, n_classes)
        self.register_buffer("mean", torch.zeros(n_classes))

    def forward(self, x):
        output = nn.Linear.forward(self, x)
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * output.detach().mean(0)
        return output - self.mean


class Remembers(Branches):
    def __init__(self, n_features, n_classes):
        super().__init__(n_features, n_classes)
        self.mean = torch.zeros(n_classes)

    def forward(self, x):
        output = nn.Linear.forward(self, x)
        if self.training:
            self.mean = 0.9 * self.mean + 0.02 * output.detach().mean(0)
        return output - self.mean


class MaxNorm(Branches):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 100)
        return nn.Linear.forward(self, x)


class Recurrent(nn.Module):
    def __init__(self, n_features=5, n_classes=3):
        super().__init__()
        self.cell, self.last = nn.LSTM(n_features, 16, batch_first=True), nn.Linear(16, n_classes)

    def forward(self, x):
        return self.last(self.cell(x[:, None])[0][:, 0])


class Sums(nn.Linear):
    def __init__(self, n_features, n_classes):
        super().__init__(n_features, n_classes)
        self.register_buffer("seen", torch.zeros(1 + n_features))

    def forward(self, x):
        if self.training:
            self.seen += functional.pad(x.square(), (1, 0), value=1).sum(0)
        return super().forward(x)


class Applies(nn.Module):
    def __init__(self, function, n_outputs=3):
        super().__init__()
        self.linear, self.function = nn.Linear(5, n_outputs), function

    def forward(self, x):
        return self.function(self.linear(x))


def start(n_outputs=3, *last):
    torch.manual_seed(0)
    hidden = nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(8, n_outputs), *last)


def focal(output, target):
    losses = functional.cross_entropy(output, target, reduction="none")
    return (1 - (-losses).exp()) ** 2 * losses


def mean_focal(output, target):
    return focal(output, target).mean()


STACKABLE = [Residual, Tied, Binned, lazy, Noisy]
NOT_STACKABLE = [Branches, Anneals, Reassigns, Remembers, MaxNorm, Recurrent]
