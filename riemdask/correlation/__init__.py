"""Errors in variables, principal manifolds, and correlation along lines and curves."""

from riemdask.correlation.coefficients import l_correlation, riemann_pearson
from riemdask.correlation.curves import pair_curve
from riemdask.correlation.dilution import errors_in_variables
from riemdask.correlation.manifold import PrincipalManifold
from riemdask.correlation.pairwise import correlate, pair_table

__all__ = [
    "PrincipalManifold",
    "correlate",
    "errors_in_variables",
    "l_correlation",
    "pair_curve",
    "pair_table",
    "riemann_pearson",
]
