"""The learning rate's course."""


def warm_then_decay(step: int, steps: int) -> float:
    """A learning-rate factor that rises over the first 3 % of `steps`, then falls to zero."""
    return min((step + 1) / (0.03 * steps + 1), 1 - step / steps)
