"""The labelled shape of one sample, and the check that two inputs share it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from riemdask.errors import InputError


@dataclass(frozen=True, eq=False)
class Layout:
    """The dimensions that were stacked into the feature axis, and their labels.

    `dims` are names made up here, and never compared, unless `named` is true.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: dict[str, np.ndarray] = field(default_factory=dict)
    named: bool = False

    @classmethod
    def along(cls, dim: str, labels: Iterable[Any]) -> "Layout":
        """One labelled dimension, such as the components of a result."""
        values = label_array(labels)
        return cls((dim,), (len(values),), {dim: values}, named=True)

    @classmethod
    def unlabelled(cls, shape: tuple[int, ...]) -> "Layout":
        if len(shape) == 1:
            return cls(("feature",), shape)
        return cls(tuple(f"feature_{axis}" for axis in range(len(shape))), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def labels(self) -> np.ndarray:
        """One label for each stacked feature: its own, or else its position."""
        if len(self.dims) == 1 and self.coords:
            return self.coords[self.dims[0]]
        return np.arange(self.size)

    @property
    def names(self) -> np.ndarray | None:
        """The features' names where all are text, as scikit-learn's `feature_names_in_`."""
        labels = self.labels
        return labels.astype(object) if all(isinstance(x, str) for x in labels) else None

    def require_same(self, other: "Layout", owner: str, name: str = "X") -> None:
        """Refuse `other` unless its features are these, in this order."""
        if len(self.dims) == len(other.dims):
            if self.named and other.named and len(self.dims) > 1 and self.dims != other.dims:
                raise InputError(f"{name} has dimensions {other.dims}; {owner} has {self.dims}.")
            for mine, theirs in zip(self.dims, other.dims, strict=True):
                if mine in self.coords and theirs in other.coords:
                    _require_same_labels(self.coords[mine].tolist(), other.coords[theirs].tolist())
        if other.size != self.size:
            raise InputError(
                f"{name} has {other.size} features, "
                f"but {owner} is expecting {self.size} features as input."
            )
        if len(self.shape) > 1 and len(other.shape) > 1 and self.shape != other.shape:
            raise InputError(f"{name} has samples of shape {other.shape}, not {self.shape}.")


def label_array(labels: Iterable[Any]) -> np.ndarray:
    """Labels as a plain array, with text held as objects."""
    values = np.asarray(labels if hasattr(labels, "dtype") else list(labels))
    return values.astype(object) if values.dtype.kind in "UT" else values


def _require_same_labels(expected: list[Any], given: list[Any]) -> None:
    if expected == given:
        return
    # The wording is scikit-learn's, which its users and its checks look for.
    message = "The feature names should match those that were passed during fit.\n"
    unseen = sorted(map(str, set(given) - set(expected)))
    missing = sorted(map(str, set(expected) - set(given)))
    if unseen:
        message += "Feature names unseen at fit time:\n" + _bullets(unseen)
    if missing:
        message += "Feature names seen at fit time, yet now missing:\n" + _bullets(missing)
    if not unseen and not missing:
        message += "Feature names must be in the same order as they were in fit.\n"
    raise InputError(message)


def _bullets(names: list[str], most: int = 5) -> str:
    shown = names if len(names) <= most else [*names[:most], "..."]
    return "".join(f"- {name}\n" for name in shown)
