"""A slow float64 solver that shares no code and few ideas with the package.

It is Newton's method on all rows, with a logarithmic barrier in place of the L1 term (Koh, Kim and
Boyd, 2007) and of each bound. An ill-conditioned step comes from a singular value decomposition of
the weighted rows. Objectives are added up in extended precision.
"""

import numpy as np
import scipy.linalg
import scipy.sparse as sp

MAX_SVD_COEFFICIENTS = 500


class Reference:
    def __init__(
        self, X, y, weights, C, l1_ratio, fit_intercept, penalty_factor=1, coef_bounds=None
    ):
        n_columns = X.shape[1]
        X = X.astype(float)
        if fit_intercept:
            X = (
                sp.hstack([X, np.ones((len(y), 1))])
                if sp.issparse(X)
                else np.c_[X, np.ones(len(y))]
            )
        self.X = sp.csr_array(X) if X.shape[1] > 1000 else X.toarray() if sp.issparse(X) else X
        self.exact_X, self.y = self.X.astype(np.longdouble), y
        self.weights = np.ones(len(y)) if weights is None else weights
        self.n_classes = y.max() + 1
        self.shape = (1 if self.n_classes == 2 else self.n_classes, X.shape[1])
        penalised = np.ones(self.shape)
        penalised[:, n_columns:], penalised[:, :n_columns] = 0, penalty_factor
        self.low, self.high = np.full(self.shape, -np.inf), np.full(self.shape, np.inf)
        if coef_bounds is not None:
            self.low[:, :n_columns], self.high[:, :n_columns] = coef_bounds.T
        self.fixed = self.low == self.high
        self.walls = [
            (s, end, np.isfinite(end) & ~self.fixed) for s, end in ((1, self.low), (-1, self.high))
        ]
        self.size = np.sqrt((self.X * self.X).mean(0)) + 1e-30
        self.l1, self.l2 = penalised * l1_ratio / C, penalised * (1 - l1_ratio) / C

    def parameters_of(self, model):
        return np.c_[model.coef_, model.intercept_][:, : self.shape[1]].astype(float)

    def _leads(self, theta):
        """Each class's logit less that of the row's own class."""
        logits = self.exact_X @ theta.T.astype(np.longdouble)
        logits = np.c_[0 * logits, logits] if len(theta) == 1 else logits
        return (logits - logits[np.arange(len(logits)), self.y, None]).astype(float)

    def value(self, theta, barrier=0.0, rounded_up=True):
        """scikit-learn's objective divided by C, with the L1 term smoothed by `barrier`."""
        losses = np.logaddexp.reduce(self._leads(theta), axis=1)
        # Without this, huge terms that cancel could gain from the rounding of X itself.
        terms = (abs(self.X) @ np.abs(theta).T).sum(1) * np.minimum(losses, 1) * self.weights
        rounding = rounded_up * np.finfo(float).eps * np.linalg.norm(terms)
        l1 = self.l1 * np.abs(theta)
        if (theta < self.low).any() or (theta > self.high).any():
            return np.inf
        if barrier:
            for sign, end, is_wall in self.walls:
                rounding -= barrier * np.log((sign * (theta - end) * self.size)[is_wall]).sum()
            root = np.hypot(barrier, l1)
            l1 = root - barrier * (1 + np.log((barrier + root) / (2 * barrier)))
        return (
            rounding
            + np.sum(losses * self.weights, dtype=np.longdouble)
            + (l1 + self.l2 * theta**2 / 2).sum()
        )

    def _newton_step(self, theta, barrier):
        leads, X, kept = self._leads(theta), self.X, slice(-len(theta), None)
        proba = np.exp(leads - np.logaddexp.reduce(leads, axis=1, keepdims=True))
        others = 1 - np.eye(self.n_classes)
        rest = proba @ others
        residuals = np.where(np.eye(self.n_classes)[self.y], -rest, proba) * self.weights[:, None]
        gradient, ridge = (X.T @ residuals[:, kept]).T + self.l2 * theta, self.l2
        if barrier:
            root = np.hypot(barrier, self.l1 * theta)
            gradient = gradient + self.l1**2 * theta / (barrier + root)
            ridge = ridge + self.l1**2 * barrier / (root * (barrier + root))
            for _, end, is_wall in self.walls:
                nearness = np.where(is_wall, 1 / (theta - end), 0)
                gradient, ridge = gradient - barrier * nearness, ridge + barrier * nearness**2
        gradient, ridge = gradient * ~self.fixed, np.where(self.fixed, 1e100, ridge)

        def block(a, b):
            curvature = self.weights * proba[:, a] * (rest[:, a] if a == b else -proba[:, b])
            product = X.T @ (X * curvature[:, None])
            return product.toarray() if sp.issparse(product) else product

        classes = range(self.n_classes)[kept]
        hessian = np.block([[block(a, b) for b in classes] for a in classes])
        scale = np.sqrt(hessian.diagonal() + ridge.ravel() + 1e-200)
        hessian /= scale * scale[:, None]
        scaled = gradient.ravel() / scale
        if theta.size > MAX_SVD_COEFFICIENTS:
            np.fill_diagonal(hessian, 1 + 1e-14 * theta.size**0.5)
            step = scipy.linalg.lu_solve(scipy.linalg.lu_factor(hessian, True), scaled)
            return -(step / scale).reshape(theta.shape), gradient
        np.fill_diagonal(hessian, 1)
        squares, vectors = scipy.linalg.eigh(hessian)
        flat = squares < 1e-9
        if flat.any():
            # Squaring has lost these directions. Measure their curvature on the rows themselves.
            directions = (vectors[:, flat] / scale[:, None]).reshape(*theta.shape, -1)
            moves = np.stack([X @ each for each in directions], axis=1)
            moves = np.concatenate([0 * moves, moves], axis=1) if len(theta) == 1 else moves
            moves -= np.einsum("ik,ikm->im", proba, moves)[:, None]
            rows = moves * np.sqrt(proba * self.weights[:, None])[..., None]
            rows = [
                part.reshape(-1, flat.sum())
                for part in (rows, directions * ridge[..., None] ** 0.5)
            ]
            _, singular, rotation = np.linalg.svd(np.concatenate(rows), full_matrices=False)
            squares[flat] = np.where(singular > 1e-13, singular**2, np.inf)
            vectors[:, flat] = vectors[:, flat] @ rotation.T
        return -(vectors @ (scaled @ vectors / squares) / scale).reshape(theta.shape), gradient

    def _descend(self, theta, barrier, n_steps):
        value = self.value(theta, barrier)
        for _ in range(n_steps):
            step, gradient = self._newton_step(theta, barrier)
            step[self.fixed] = 0
            decrement = -(step * gradient).sum()
            if decrement < max(barrier, 1e-17 * value) or value < 1e-13 * self.weights.sum():
                break
            length = min(1.0, float(10 * value / decrement))
            while not (reached := self.value(theta + length * step, barrier)) < value:
                if (length := length / 4) * decrement < 1e-18 * value:
                    return theta
            # An outlier holds the steps short, until they have carried it out of the way.
            while (further := self.value(theta + 2 * length * step, barrier)) < reached:
                length, reached = 2 * length, further
            theta, value = theta + length * step, reached
        return theta

    def lowest_value(self, start=None):
        """The lowest objective on the way from zero, or from a `start` that may be near the end."""
        theta = np.zeros(self.shape).clip(self.low, self.high) if start is None else start
        lowest = self.value(theta)
        margin = np.minimum(1 / self.size, self.high - self.low) * (0.1 if start is None else 1e-8)
        theta = theta.clip(self.low + margin, self.high - margin)
        n_steps = 60 if start is None else 15 if theta.size <= MAX_SVD_COEFFICIENTS else 4
        has_kinks = self.l1.any() or any(is_wall.any() for *_, is_wall in self.walls)
        shares = 10.0 ** np.arange(-1 if start is None else -9, -12, -2) if has_kinks else [0]
        with np.errstate(all="ignore"):
            for share in shares:
                theta = self._descend(theta, float(share * lowest / theta.size), n_steps)
                lowest = min(lowest, self.value(theta))
        return lowest
