"""The most pairs, and features, that one call takes."""

from riemdask.errors import InputError

MAX_PAIRS = 5_000_000
MAX_FEATURES = 5_000
# Seven matrices and the partial sums behind them, on both sides of the diagonal.
_BYTES_PER_CELL = 200
_SECONDS_PER_PAIR = 0.012


def require_pair_count(n_pairs: int, n_cells: int | None = None) -> None:
    """Refuse more than `MAX_PAIRS` pairs, or chosen ones that span a larger matrix than those."""
    n_cells = 2 * n_pairs if n_cells is None else n_cells
    if n_pairs <= MAX_PAIRS and n_cells <= 2.001 * MAX_PAIRS:
        return
    raise InputError(
        f"{n_pairs:,} pairs, in matrices of {n_cells:,} cells, would need about "
        f"{n_cells * _BYTES_PER_CELL / 1e9:,.1f} GB of memory and "
        f"{n_pairs * _SECONDS_PER_PAIR / 3600:,.1f} CPU hours. The limit is {MAX_PAIRS:,} pairs, "
        "or 3,162 columns against each other: choose fewer columns, or a target."
    )


def require_feature_count(n_features: int) -> None:
    """Refuse a manifold of all columns at once, where their covariance would be too large."""
    if n_features > MAX_FEATURES:
        raise InputError(
            f"{n_features:,} features would need about "
            f"{n_features**2 * _BYTES_PER_CELL / 1e9:,.1f} GB of memory. The limit is "
            f"{MAX_FEATURES:,}: choose fewer columns, or reduce them with Whitener."
        )
