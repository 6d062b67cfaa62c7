"""The largest metric that riemdask accepts."""

from riemdask.errors import InputError

MOST_FEATURES = 10_000
MOST_CENTERS = 10_000
MOST_TENSOR_BYTES = 2 * 2**30


def require_metric_size(n_centers: int, n_features: int, full: bool) -> None:
    """Refuse a metric past the limits, with the memory that it would need."""
    tensor_bytes = 8 * n_centers * n_features * (n_features if full else 1)
    if n_features > MOST_FEATURES:
        cause = f"{n_features:,} features, and the limit is {MOST_FEATURES:,}"
    elif n_centers > MOST_CENTERS:
        cause = f"{n_centers:,} centers, and the limit is {MOST_CENTERS:,}"
    elif tensor_bytes > MOST_TENSOR_BYTES:
        cause = f"tensors larger than the limit of {MOST_TENSOR_BYTES / 2**30:.0f} GiB"
    else:
        return
    needed = tensor_bytes + 8 * n_features**2
    raise InputError(
        f"The metric has {cause}. Every task would need {needed / 2**30:,.2f} GiB for its tensors "
        "and a covariance. Reduce the features with Whitener, or use fewer or diagonal tensors."
    )
