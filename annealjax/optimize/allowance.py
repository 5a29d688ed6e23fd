"""Sharing evaluations among ways of searching."""

import dataclasses

_WINNERS_SHARE = 0.85


@dataclasses.dataclass
class Allowance:
    """The share of all evaluations that a way of searching may take. It rises with success."""

    share: float
    spent: float = 0
    attempts: int = 0

    def covers(self, evaluations: float, total: float) -> bool:
        """Whether it can afford so many more."""
        if self.share == _WINNERS_SHARE and not self.spent:
            return True
        return self.spent + evaluations <= self.share * (total + evaluations)

    def charge(self, evaluations: float, has_won: bool) -> None:
        """Count an attempt."""
        self.spent += evaluations
        self.attempts += 1
        self.share = _WINNERS_SHARE if has_won else max(0.05, 0.75 * self.share)

    def favour(self) -> None:
        """Treat it as a winner, before it has been tried."""
        self.share = _WINNERS_SHARE
