"""How much a search may do. It is counted in evaluations, not seconds, so it can be repeated."""


class EffortSpent(Exception):
    """Ends a search, wherever it is."""


class Effort:
    def __init__(self, evaluations: float) -> None:
        self.evaluations, self.spent = evaluations, 0

    def spend(self, evaluations: int) -> None:
        if self.spent >= self.evaluations:
            raise EffortSpent
        self.spent += evaluations
