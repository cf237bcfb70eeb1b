"""Decides which prompts the next step prefills, and how much of each."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Prefill(NamedTuple):
    id: str
    done: int
    """Tokens that are computed or cached."""
    left: int
    priority: int = 0


@dataclass(frozen=True)
class Costs:
    """Work, in units of one token at the start of a prompt."""

    step: int
    """What one step may cost."""
    doubling_depth: float
    """The depth at which a token's attention costs as much as all else that it needs."""
    least_tokens: int
    """Fewer tokens than this would leave the device idle, however deep they lie."""

    def of(self, done: int, tokens: int) -> float:
        return tokens * (1 + (done + tokens / 2) / self.doubling_depth)

    def tokens(self, done: int, cost: float) -> int:
        """The inverse of `of`."""
        base = self.doubling_depth + done
        return max(
            self.least_tokens, int(math.sqrt(base**2 + 2 * cost * self.doubling_depth) - base)
        )

    def share(
        self, prefills: Iterable[Prefill], cost: float, cut: Callable[[Prefill, int], int]
    ) -> dict[str, int]:
        """The most tokens for each prefill, served in order until `cost` is spent.

        `cut` has the last word on the chunk of a prefill that does not end in this step.
        """
        allowed = {}
        for prefill in prefills:
            tokens = allowed[prefill.id] = self.tokens(prefill.done, cost)
            if tokens < prefill.left:
                allowed[prefill.id] = cut(prefill, tokens)
                break
            if (cost := cost - self.of(prefill.done, prefill.left)) <= 0:
                break
        return allowed

    def passing(self, lead: Prefill, others: Iterable[Prefill]) -> list[Prefill]:
        """Those that need not wait for `lead`, the most deserving first.

        They have under half of its work left. So prompts that share its prefix wait and then find
        it cached, and two long prompts do not fill the pool with halves of each.
        """
        rank = lead.priority, self.of(lead.done, lead.left) / 2
        ranks = {other: (other.priority, self.of(other.done, other.left)) for other in others}
        return sorted((other for other in ranks if ranks[other] < rank), key=ranks.__getitem__)
