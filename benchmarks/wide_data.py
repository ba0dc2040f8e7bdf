"""Text, identifiers, fingerprints, gene expression and embeddings: real ones and synthetic ones."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, normalize

from . import datasets


def _labels(rng, logits):
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


def _zipf(rng, n_levels, size):
    """Ranks from 0, each with a chance of about 1 / rank."""
    return (float(n_levels) ** rng.random(size)).astype(np.int32) - 1


def _counts(levels, n_levels):
    bounds = np.arange(len(levels) + 1, dtype=np.int32) * levels.shape[1]
    parts = np.ones(levels.size), levels.ravel().astype(np.int32), bounds
    X = sp.csr_matrix(parts, (len(levels), n_levels))
    X.sum_duplicates()
    return X


def text(rng, n_rows, n_words, n_classes=2):
    """TF-IDF of 60 words a row. One word in twelve follows the class's own word frequencies."""
    y = rng.integers(n_classes, size=n_rows)
    words = _zipf(rng, n_words, (n_rows, 60))
    topical = (words + rng.integers(100, n_words // 10, n_classes)[y, None]) % n_words
    words = np.where(rng.random(words.shape) < 1 / 12, topical, words)
    return TfidfTransformer().fit_transform(_counts(rng.permutation(n_words)[words], n_words)), y


def identifiers(rng, n_rows, n_levels, n_classes=2):
    """Four one-hot columns, of which the largest has three quarters of the levels."""
    sizes = [n_levels * 3 // 4, n_levels // 4 - 24, 20, 4]
    levels = np.column_stack([size * rng.random(n_rows) ** 2 for size in sizes]).astype(int)
    X = _counts(levels + np.cumsum([0, *sizes[:-1]]), n_levels)
    return X, _labels(rng, X @ rng.normal(size=(n_levels, n_classes)) * n_classes**0.5 / 3)


def fingerprints(rng, n_rows, n_columns):
    """Correlated bits, a tenth of them set, and a rare positive class."""
    shared = rng.normal(size=(n_rows, 50)) @ rng.normal(size=(50, n_columns)) / 7
    X = shared + rng.normal(size=shared.shape) > rng.uniform(1, 3, n_columns)
    logits = X[:, :60] @ rng.normal(size=(60, 2)) * 0.6
    return sp.csr_matrix(X, dtype=float), _labels(rng, logits - logits.mean(0) + [4, 0])


def genes(rng, n_rows, n_columns):
    """Groups of 20 correlated columns, and 30 columns that matter."""
    X = rng.normal(size=(n_rows, n_columns))
    X += np.repeat(rng.normal(size=(n_rows, n_columns // 20)), 20, axis=1)
    X /= 2**0.5
    return X, _labels(rng, X[:, rng.permutation(n_columns)[:30]] @ rng.normal(size=(30, 2)))


def embeddings(rng, n_rows, n_columns, n_classes):
    """Float32 classes that overlap, with a common offset and variances that fall as 1 / rank."""
    y = rng.permutation(n_rows) % n_classes
    centers = rng.normal(size=(n_classes, n_columns)) * 4 / n_columns**0.5
    latent = (centers[y] + rng.normal(size=(n_rows, n_columns))).astype(np.float32)
    rotation = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0]
    mixing = rotation * (2 / np.arange(1, n_columns + 1) ** 0.5)[:, None]
    return latent @ mixing.astype(np.float32) + rng.normal(size=n_columns).astype(np.float32) / 8, y


def _bigrams(name):
    X, y = datasets.frame(name)
    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(X["text"]), y


def _one_hot(name, label=None, columns=None, n_rows=None):
    X, y = (part[:n_rows] for part in datasets.frame(name))
    return OneHotEncoder().fit_transform(X[columns or X.columns]), X[label] if label else y


def _dense_text(name, n_rows):
    X, y = datasets.frame(name)
    return TfidfVectorizer().fit_transform(X["text"][:n_rows]).toarray(), y[:n_rows]


def _hidden_layer(name, width):
    """The output of one random ReLU layer, scaled to a length of 5."""
    X, y = datasets.dense(name)
    rng = np.random.default_rng(0)
    weights, bias = rng.normal(size=(X.shape[1], width)), rng.normal(size=width)
    return 5 * normalize(np.maximum(X @ weights + bias, 0)), y


REAL = {
    "sms_spam bigrams": lambda: _bigrams("sms_spam"),
    "reuters_grain bigrams": lambda: _bigrams("reuters_grain"),
    "reuters_grain 500 rows": lambda: _dense_text("reuters_grain", 500),
    "hiva": lambda: datasets.sparse("hiva"),
    "lecture_ratings IDs": lambda: _one_hot("lecture_ratings"),
    "flights by carrier": lambda: _one_hot(
        "flights", "carrier", ["flight", "origin", "dest"], 33_000
    ),
    "flights by dest": lambda: _one_hot(
        "flights", "dest", ["tailnum", "origin", "carrier"], 20_000
    ),
    "letter features": lambda: _hidden_layer("letter", 512),
}
SYNTHETIC = {
    "text": text,
    "IDs": identifiers,
    "fingerprints": fingerprints,
    "genes": genes,
    "embeddings": embeddings,
}


def load(name):
    """A name from `REAL`, or a kind and a shape, such as 'text 20000x100000x20'."""
    if name in REAL:
        X, y = REAL[name]()
    else:
        kind, shape = name.split()
        X, y = SYNTHETIC[kind](np.random.default_rng(0), *map(int, shape.split("x")))
    return X, pd.factorize(y, sort=True)[0]
