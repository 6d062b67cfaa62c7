"""The largest fits that the calling process takes on."""

from riemdask.errors import InputError

MAX_BYTES = 8e9
MAX_FEATURES = 8192
# D × D matrices alive at once: partial sums, the correlation matrix and LAPACK's workspace.
_MATRICES_NEEDED = 10


def require_memory(n_values: float, job: str, remedy: str) -> None:
    """Refuse a fit that would hold more than `MAX_BYTES` in the calling process."""
    if 8 * n_values > MAX_BYTES:
        raise InputError(
            f"{job} would need about {8 * n_values / 1e9:,.0f} GB, and the limit is "
            f"{MAX_BYTES / 1e9:.0f} GB. {remedy}"
        )


def require_covariance_size(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        needed = _MATRICES_NEEDED * 8 * n_features**2 / 1e9
        raise InputError(
            f"X has {n_features:,} features, and the limit for principal components is "
            f"{MAX_FEATURES:,}: they would need about {needed:,.0f} GB. Select or pool features."
        )
