"""The Karcher mean, and linear statistics in the tangent space there."""

from riemdask.statistics.base import Tangents
from riemdask.statistics.mean import KarcherMean
from riemdask.statistics.pga import PGA
from riemdask.statistics.regression import TangentRegressor
from riemdask.statistics.state import MeanState
from riemdask.statistics.tangent_space import TangentSpace

__all__ = ["PGA", "KarcherMean", "MeanState", "TangentRegressor", "TangentSpace", "Tangents"]
