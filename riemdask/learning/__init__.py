"""Preparing data, and learning a metric from it."""

from riemdask.learning.covariance import LocalCovariance
from riemdask.learning.images import Deskewer
from riemdask.learning.lmnn import LocalLMNN
from riemdask.learning.whitener import Whitener

__all__ = ["Deskewer", "LocalCovariance", "LocalLMNN", "Whitener"]
