"""Weighted max-min fair allocation of an integer budget."""

from collections.abc import Sequence


def allocate_max_min_fair(
    total: int, requested_sizes: Sequence[int], weights: Sequence[float] | None = None
) -> list[int]:
    """Split `total` by `weights`. No quota exceeds its requested size, and the surplus goes to the other requests."""
    weights = weights or [1.0] * len(requested_sizes)
    quotas = [0] * len(requested_sizes)
    order = sorted(range(len(quotas)), key=lambda index: requested_sizes[index] / weights[index])
    for position, index in enumerate(order):
        remaining_weight = sum(weights[other] for other in order[position:])
        quotas[index] = min(requested_sizes[index], round(total * weights[index] / remaining_weight))
        total -= quotas[index]
    return quotas
