"""What a budget has left, and how much of it one request may hold."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from sqlalchemy import Connection, Table, func, select

from farspan.errors import OverBudget
from farspan.store.schema import holds, usage
from farspan.tenants import Budget

_AMPLE_ANSWER = 1024


@dataclass(frozen=True)
class Need:
    input_tokens: int
    output_tokens: int
    """The most that each of its answers can take."""
    answers: int = 1
    open_ended: bool = False
    """Only the window limits the answer: the client has named no length."""


@dataclass(frozen=True)
class Balance:
    period: str
    limit: int
    spent: int
    held: int
    resets_at: int

    @property
    def remaining(self) -> int:
        return max(self.limit - self.spent - self.held, 0)


def day_of(seconds: float) -> date:
    return datetime.fromtimestamp(seconds, UTC).date()


def balances(connection: Connection, tenant: str, budget: Budget, today: date) -> list[Balance]:
    def total(table: Table, since: date) -> int:
        tokens = select(func.sum(table.c.input_tokens + table.c.output_tokens))
        mine = (table.c.tenant == tenant) & (table.c.day >= since)
        return int(connection.scalar(tokens.where(mine)) or 0)

    first = today.replace(day=1)
    periods = (
        ("monthly", budget.monthly, first, (first + timedelta(days=31)).replace(day=1)),
        ("daily", budget.daily, today, today + timedelta(days=1)),
    )
    return [
        Balance(name, limit, total(usage, start), total(holds, start), _midnight(end))
        for name, limit, start, end in periods
        if limit is not None
    ]


def granted(need: Need, balances: list[Balance], now: float) -> int:
    """The tokens that each answer may take. Raises OverBudget.

    Clients ask for far more than they use. So a request that asks for more than `_AMPLE_ANSWER`
    reserves at most half of the remaining budget, which leaves some for the tenant's other
    requests.
    """
    most = need.output_tokens
    refusals = []
    for balance in balances:
        unspent, free = (
            (tokens - need.input_tokens) // need.answers
            for tokens in (balance.limit - balance.spent, balance.remaining)
        )
        least = min(need.output_tokens, _AMPLE_ANSWER)
        if need.open_ended:
            least = max(min(least, unspent), 1)
        if free < least:
            wait = 1 if unspent >= least else max(balance.resets_at - int(now), 1)
            refusals.append((wait, need.input_tokens + least * need.answers, balance))
        most = min(most, max(free // 2, least))
    if refusals:
        wait, needed, balance = max(refusals, key=lambda refusal: refusal[0])
        raise OverBudget(
            f"the {balance.period} budget has {balance.remaining} of {balance.limit} tokens left, "
            f"with {balance.held} more held by running requests, and this request needs {needed}. "
            f"Send less, lower the longest answer, or retry in {wait} seconds",
            balance.remaining,
            wait,
        )
    return most


def _midnight(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp())
