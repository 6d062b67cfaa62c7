"""An independent solver: Hamilton's equations, by SciPy's collocation and by shooting.

Nothing here calls riemdask's kernels. Their answers serve at most as starting guesses.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy.integrate import solve_bvp
from scipy.sparse import block_diag, eye
from scipy.sparse.linalg import LinearOperator, gmres, splu
from scipy.special import softmax

from benchmarks.flow import ACTIVATIONS, Blend, Networks, advance, jacobians
from riemdask import BlendedMetric, PullbackMetric, SolverError

_NUDGE = 1e-9
_EXACT = 1e-13
_FOR_SLOPES = 1e-8
_MOST_NODES = 20_000
_WIDE = 200  # outputs; narrower layers are taken just as they are given

# Each layer's weights (inputs, outputs), bias and activation.
Layers = Sequence[tuple[np.ndarray, np.ndarray, str]]


class Shooter:
    """Geodesics from one base point. Points are offsets from it, as the rows of (m, D) arrays."""

    def __init__(self, metric: BlendedMetric | PullbackMetric, base: np.ndarray) -> None:
        self.metric = metric
        self.size = metric.n_features
        if isinstance(metric, PullbackMetric):
            self.field = networks(metric.decoder, base)
        else:
            self.field = _blend(metric, base)
            tensors = self.field.tensors
            self.tensors = tensors[:, 0] if metric.form == "diagonal" else tensors
        self.at_base = self.matrix(np.zeros(self.size))
        self.root = np.linalg.cholesky(self.at_base)

    def norm(self, vector: np.ndarray) -> float:
        return float(np.linalg.norm(vector @ self.root))

    def matrix(self, offset: np.ndarray) -> np.ndarray:
        if isinstance(self.field, Networks):
            return jacobians(self.field, offset)[0]
        blend = np.tensordot(self._weights(offset[None])[0][:, 0], self.tensors, 1)
        return blend if blend.ndim == 2 else np.diag(blend)

    def exp(self, vectors: np.ndarray) -> np.ndarray:
        """Where each of the (m, D) vectors lands; roughly, if there are several."""
        start = np.hstack([np.zeros(vectors.shape), vectors @ self.at_base])
        return self._advance(start, 1.0, self._scale(vectors[0]))[:, : self.size]

    def collocate(self, path: np.ndarray, tol: float) -> np.ndarray:
        """A blend's Log next to `path`, (m, D) offsets at equal steps of time from 0."""
        size = self.size
        times = np.linspace(0, 1, len(path))
        done = solve_bvp(
            lambda _, states: self._flow(states.T).T,
            lambda first, last: np.r_[first[:size], last[:size] - path[-1]],
            *(times, self._states(path, np.gradient(path, times, axis=0)).T),
            tol=tol,
            max_nodes=_MOST_NODES,
        )
        if not done.success:
            raise SolverError(done.message)
        return np.linalg.solve(self.at_base, done.y[size:, 0])

    def polish(self, guess: np.ndarray, offset: np.ndarray, tol: float) -> np.ndarray | None:
        """The Log next to `guess` by Newton's method on the miss, or None if that diverges."""
        length = self.norm(guess)
        vector = guess
        allowed = 0.01 * length
        is_short = False
        for _ in range(5):
            miss = offset - self.exp(vector[None])[0]
            distance = self.norm(miss)
            # A small miss proves nothing under a decoder, which may be far steeper at the end.
            if isinstance(self.field, Blend) and distance <= 1e-4 * tol * length:
                return vector
            # Where Exp is chaotic its slopes are noise, and so each step must halve the miss.
            if not distance < allowed:
                return None
            if is_short:
                return vector
            step, solved = self._newton_step(vector, miss)
            vector = vector + step
            allowed = distance / 2
            is_short = solved and self.norm(step) <= 0.1 * tol * length
            if is_short and distance <= tol * length:
                return vector
        return None

    def polish_in_legs(
        self,
        times: np.ndarray,
        path: np.ndarray,
        velocity: np.ndarray,
        tol: float,
        nudge: float = _NUDGE,
    ) -> np.ndarray | None:
        """Multiple shooting, for curves too unstable to shoot whole: the Log, or None.

        `path` holds guesses at the `times`, and its last row is the exact end. Each leg starts
        from a state of its own, and Newton's method closes the gaps between them.
        """
        size = self.size
        scale = self._scale(velocity[0])
        spans = np.diff(times)
        states = self._states(path, velocity) / scale
        # The first and the last position are given.
        free = np.ones(states.shape, bool)
        free[[0, -1], :size] = False

        def shoot(rows: np.ndarray, span: float) -> np.ndarray:
            return self._advance(rows * scale, span, scale) / scale

        def slopes(state: np.ndarray, span: float) -> np.ndarray:
            ends = shoot(np.vstack([state, state + nudge * np.eye(2 * size)]), span)
            return (ends[1:] - ends[0]).T / nudge

        for _ in range(3):
            legs = block_diag([*map(slopes, states, spans), np.empty((0, 2 * size))])
            jacobian = (legs - eye(*legs.shape, k=2 * size)).tocsc()[:, free.ravel()]
            if not np.isfinite(jacobian.data).all():
                return None
            try:
                factors = splu(jacobian, permc_spec="NATURAL")
            except RuntimeError:  # it is singular
                return None
            last = np.inf
            # The Jacobian costs 2 D times what the gaps do, so it is kept while it contracts.
            while True:
                gaps = np.vstack([*map(shoot, states[:, None], spans)]) - states[1:]
                step = factors.solve(gaps.ravel())
                if not (change := np.abs(step).max()) < last / 2:
                    break
                states[free] -= step
                last = change
                if np.linalg.norm(step[:size]) <= 0.01 * tol and change <= tol:
                    return np.linalg.solve(self.at_base, (states[0] * scale)[size:])
        return None

    def _states(self, path: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return np.hstack([path, [self.matrix(x) @ v for x, v in zip(path, velocity, strict=True)]])

    def _scale(self, vector: np.ndarray) -> np.ndarray:
        """The usual size of each position and momentum on the geodesic with that Log."""
        units = np.sqrt(self.at_base.diagonal())
        return self.norm(vector) * np.r_[1 / units, units]

    def _advance(self, states: np.ndarray, span: float, scale: np.ndarray) -> np.ndarray:
        """(m, 2 D) positions and momenta after `span`; all share one sequence of steps.

        Several serve only for their differences, which steer Newton's method.
        """
        tol = _EXACT if len(states) == 1 else _FOR_SLOPES
        return advance(self.field, np.ascontiguousarray(states), float(span), scale, tol)

    def _newton_step(self, vector: np.ndarray, miss: np.ndarray) -> tuple[np.ndarray, bool]:
        nudge = _NUDGE * self.norm(vector)
        basis = np.linalg.inv(self.root)

        def response(direction: np.ndarray) -> np.ndarray:
            size = np.linalg.norm(direction)
            if size == 0:
                return direction
            ends = self.exp(np.stack([vector, vector + nudge / size * direction @ basis]))
            return (ends[1] - ends[0]) @ self.root * size / nudge

        if self.size <= 40:
            ends = self.exp(np.vstack([vector, vector + nudge * basis]))
            return np.linalg.solve((ends[1:] - ends[0]).T / nudge, miss) @ basis, True
        jacobian = LinearOperator((self.size,) * 2, response, dtype=float)
        step, failed = gmres(jacobian, miss @ self.root, rtol=1e-3, restart=30, maxiter=1)
        return step @ basis, not failed

    def _lower(self, vectors: np.ndarray) -> np.ndarray:
        tensors = self.tensors
        return vectors * tensors[:, None] if tensors.ndim == 2 else vectors @ tensors

    def _weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights (R, m) and their logits' gradients (R, m, D)."""
        _, centers, rho, tilt, bias = self.field
        if not rho.any():
            return softmax(bias[:, None] + tilt @ points.T, axis=0), tilt[:, None]
        offsets = points - centers[:, None]
        slopes = -rho[:, None, None] * self._lower(offsets)
        return softmax(bias[:, None] + (offsets * slopes).sum(2) / 2, axis=0), slopes

    def _flow(self, states: np.ndarray) -> np.ndarray:
        points = states[:, : self.size]
        momenta = states[:, self.size :]
        weights, slopes = self._weights(points)
        blend = np.tensordot(weights.T, self.tensors, 1)
        if blend.ndim == 2:
            velocity = momenta / blend
        else:
            velocity = np.linalg.solve(blend, momenta[:, :, None])[:, :, 0]
        speeds = (self._lower(velocity[None]) * velocity).sum(2)
        speeds -= speeds[weights.argmax(0), np.arange(len(points))]  # exact where one weight is 1
        pulls = weights * (speeds - (weights * speeds).sum(0)) / 2
        return np.hstack([velocity, (pulls[:, :, None] * slopes).sum(0)])


def networks(decoders: Sequence[Layers], base: np.ndarray) -> Networks:
    """The decoders as functions of the offset from `base`."""
    exact = np.vectorize(Fraction, otypes=[object])
    table = []
    all_weights = []
    biases = []
    for decoder in decoders:
        for depth, (weights, bias, activation) in enumerate(decoder, 1):
            if depth == len(decoder) and activation == "identity" and len(bias) > _WIDE:
                # Turning the outputs changes no length, and leaves all but a few of them 0.
                left, values, _ = np.linalg.svd(weights, full_matrices=False)
                weights = left * values
                bias = np.zeros(len(values))
            table.append([*weights.shape, ACTIVATIONS.index(activation), depth == len(decoder)])
            all_weights.append(weights.ravel())
            # Far from the origin, these two terms cancel.
            biases.append(exact(base) @ exact(weights) + exact(bias) if depth == 1 else bias)
    return Networks(np.array(table), np.hstack(all_weights), np.hstack(biases).astype(float))


def _blend(metric: BlendedMetric, base: np.ndarray) -> Blend:
    centers = metric.centers - base
    tensors = metric.tensors
    gamma = metric.gamma
    rho = np.full(len(centers), metric.rho or 0.0)
    tilt = np.zeros(centers.shape)
    if gamma is not None:
        # The term that is quadratic in the point is the same for all centers.
        tilt = centers @ gamma if gamma.ndim == 2 else centers * gamma
    blend = [tensors, centers, rho, tilt, -(tilt * centers).sum(axis=1) / 2]
    if (wall := metric.background) is not None:
        last = [np.diag(wall) if tensors.ndim == 3 else wall, 0 * wall, 0, 0 * wall]
        rows = zip(blend, [*last, metric.background_logit], strict=True)
        blend = [np.concatenate([values, [row]]) for values, row in rows]
    return Blend(blend[0].reshape(len(blend[0]), -1, len(base)).copy(), *blend[1:])
