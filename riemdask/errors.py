"""Exceptions, warnings and the statuses of a solve."""

from enum import IntEnum


class RiemdaskError(Exception):
    """Base of every error that riemdask raises on purpose."""


class InputError(RiemdaskError, ValueError):
    """Data, arguments or configuration that can't be used; the message names the cause."""


class StoreError(InputError):
    """A store that is incomplete, damaged, or from a newer release."""


class MissingExtraError(InputError, ImportError):
    """An optional dependency is needed; the message names the extra that brings it."""


class SolverError(RiemdaskError, RuntimeError):
    """A geodesic or an iteration missed its tolerance."""


class ClusterError(RiemdaskError, RuntimeError):
    """The scheduler or its workers are missing, lost or mismatched."""


class OutputInUseError(RiemdaskError, RuntimeError):
    """Another run that is still alive writes to the same output folder."""


class RiemdaskWarning(UserWarning):
    """A result stands, but part of the input deserves a look."""


class Status(IntEnum):
    """How one geodesic solve ended."""

    CONVERGED = 0
    TOO_SHARP = 1
    STALLED = 2
    OUT_OF_DOMAIN = 3

    @property
    def advice(self) -> str:
        """What happened, and what to change."""
        return _ADVICE[self]


_ADVICE = {
    Status.CONVERGED: "the tolerance was met",
    Status.TOO_SHARP: (
        "the metric changes too sharply along the curve for the finest resolution; "
        "lower rho (or gamma), or raise tol"
    ),
    Status.STALLED: (
        "progress stopped short of the tolerance; raise tol, lower rho (or gamma), "
        "or use better conditioned tensors"
    ),
    Status.OUT_OF_DOMAIN: (
        "the metric is not finite and positive definite along the curve; "
        "check that the points lie in its domain"
    ),
}
