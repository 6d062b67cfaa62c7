"""The threads that find a batch's rough geodesics, and its gradient."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_batches

from riemdask.kernels.coarse.energy import work_for
from riemdask.kernels.coarse.gradient import RoughBatch, Scratch, Sums, Task
from riemdask.kernels.coarse.newton import vectors_for
from riemdask.kernels.coarse.products import aligned_zeros
from riemdask.kernels.coarse.sharing import Board, work_off
from riemdask.kernels.lanes import WIDTH
from riemdask.learning.tangent.blend import Parameters, RoughMetric, along_axes
from riemdask.learning.tangent.heads import Head

# An uneven split gives batches of up to twice the usual rows.
_MOST_ROWS = 128
# With more, each would have too few rows of a batch.
_MOST_THREADS = 8
_PAUSE = 1e-4  # seconds


@dataclass(frozen=True)
class Accuracy:
    """The tolerances of a geodesic and of its Jacobi field.

    The field explodes near a conjugate point, so it is cut to `most_gain` times its flat size.
    """

    geodesic: float = 0.06
    jacobi: float = 0.15
    most_gain: float = 3.0


class Crew:
    """Works with the `parameters` as they are at each call, and writes into `gradient`."""

    def __init__(
        self,
        parameters: Parameters,
        gradient: Parameters,
        head: Head,
        n_threads: int = 1,
        accuracy: Accuracy | None = None,
    ) -> None:
        accuracy = accuracy or Accuracy()
        self._metric = RoughMetric(parameters)
        self._gradient = gradient
        self._head = head
        blend = self._metric.blend
        count, size = blend.tilt.shape
        dtype = blend.tilt.dtype
        readout = head.readout(parameters)
        n_classes, n_components = readout.prototypes.shape

        def rows(*shape: int, kind: np.dtype = dtype) -> np.ndarray:
            return aligned_zeros((_MOST_ROWS, *shape), kind)

        self._batch = RoughBatch(
            ends=rows(size),
            classes=rows(n_classes),
            numbers=rows(n_components),
            luck=rows(),
            small=np.zeros(1, dtype),
            momenta=rows(size),
            converged=rows(kind=np.dtype(bool)),
            weights=rows(count),
            losses=rows(),
            places=rows(n_components),
            by_places=rows(n_components),
            pulls=rows(n_classes),
            sizes=rows(),
            taken=rows(kind=np.dtype(bool)),
            by_ends=rows(size),
            curves=rows(4, size, WIDTH),
            factors=rows(count, 4, WIDTH),
        )
        self._sums = Sums(
            np.zeros_like(blend.tensors),
            np.zeros_like(blend.tilt),
            np.zeros_like(blend.bias),
            gradient["projection"],
            gradient.get("intercept", np.zeros_like(readout.intercept)),
            gradient.get("prototypes", np.zeros_like(readout.prototypes)),
        )
        tolerances = accuracy.geodesic, accuracy.jacobi, accuracy.most_gain
        task = Task(blend, readout, self._batch, self._sums, *tolerances)
        self._board = Board(task, aligned_zeros((4,), np.dtype(np.int64)))
        # Straight lines are too little work to share.
        n_threads = min(n_threads, _MOST_THREADS) if count > 1 else 1
        stacks = 2, size, _MOST_ROWS, WIDTH
        self._own, *self._spare = (
            Scratch(work_for(blend), vectors_for(size, dtype), aligned_zeros(stacks, dtype))
            for _ in range(n_threads)
        )
        self._pool = ThreadPoolExecutor(n_threads, "riemdask-learning")
        self._helpers = dict[Scratch, Future[bool]]()

    def momenta(self, x: np.ndarray) -> np.ndarray:
        """M(0) Log x, along the axes."""
        return self._solve(x, self._batch.momenta)

    def weights(self, x: np.ndarray) -> np.ndarray:
        """(n, R): each center's mean weight along each geodesic."""
        return self._solve(x, self._batch.weights)

    def learn(
        self, x: np.ndarray, y: np.ndarray, small: float, luck: np.ndarray
    ) -> tuple[float, float]:
        """Leaves the mean loss's gradient. Gives that loss, and the mean size of a row's slope.

        A row whose slope is below `small` counts with a chance in proportion, as its `luck` from 0
        to 1 decides.
        """
        batch = self._batch
        count = len(x)
        self._metric.refresh()
        batch.classes[:count], batch.numbers[:count] = self._head.wanted(y)
        batch.small[0] = small
        batch.luck[:count] = luck
        self._work(x, n_sums=len(self._sums.bias) + 1)
        self._metric.chain(self._sums, self._gradient)
        if "axes" in self._gradient:
            self._gradient["axes"][:] = x.T @ batch.by_ends[:count]
        return float(batch.losses[:count].sum()) / count, float(batch.sizes[:count].sum()) / count

    def dismiss(self) -> None:
        self._pool.shutdown()

    def _solve(self, x: np.ndarray, result: np.ndarray) -> np.ndarray:
        """That member of the batch, for all rows."""
        self._metric.refresh()
        found = []
        for piece in gen_batches(len(x), _MOST_ROWS):
            self._work(x[piece], n_sums=0)
            found.append(result[: len(x[piece])].copy())
        return np.vstack(found)

    def _work(self, x: np.ndarray, n_sums: int) -> None:
        count = len(x)
        self._batch.ends[:count] = along_axes(self._metric.parameters, x)
        self._call_helpers()
        is_done = work_off(self._board, self._own, count, count + n_sums, True)
        while not is_done:
            # A helper still has a part, and may be waiting for this very core.
            time.sleep(_PAUSE)
            self._call_helpers()
            is_done = work_off(self._board, self._own, 0, 0, True)

    def _call_helpers(self) -> None:
        """Those who have left, for want of work."""
        for scratch in self._spare:
            helper = self._helpers.get(scratch)
            if helper is None or (helper.done() and not helper.result()):
                self._helpers[scratch] = self._pool.submit(
                    work_off, self._board, scratch, 0, 0, False
                )
