"""Each tenant's tokens by day. Replicas that share a database share the budgets too."""

import logging
import threading
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import URL, Connection, Engine, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError

from farspan.errors import StoreUnavailable
from farspan.store import budgets, database
from farspan.store.budgets import Balance, Need, day_of
from farspan.store.schema import COUNTS, holds, usage
from farspan.tenants import Budget

_HOLD_SECONDS = 30
"""A hold reserves tokens for a running request, and its server keeps renewing it.

If the server dies the hold expires, and the request's prompt is charged.
"""
_logger = logging.getLogger("vllm.farspan")


@dataclass(frozen=True)
class Hold:
    key: str
    day: date
    output_tokens: int


class _Entry(NamedTuple):
    tenant: str
    day: date
    hold: str | None
    counts: Mapping[str, int]


class Usage:
    """`spend` only buffers in memory. The other methods block, and write the buffer first."""

    def __init__(self, url: URL, clock: Callable[[], float] = time.time) -> None:
        self._url, self._clock = url, clock
        self._buffer: list[_Entry] = []
        self._running: set[str] = set()
        self._renewed = clock()
        self._lock = threading.Lock()

    @cached_property
    def engine(self) -> Engine:
        return database.connect(self._url)

    def spend(self, tenant: str, counts: Mapping[str, int], hold: Hold | None = None) -> None:
        day = hold.day if hold else day_of(self._clock())
        self._buffer.append(_Entry(tenant, day, hold.key if hold else None, counts))

    def hold(self, tenant: str, budget: Budget, need: Need) -> Hold:
        """Reserve all that the request can spend, or raise OverBudget."""
        self.flush()
        now = self._clock()
        with self._transaction() as connection:
            _add(connection, tenant, day_of(now), {})  # this row's lock serialises requests
            found = budgets.balances(connection, tenant, budget, day_of(now))
            hold = Hold(uuid.uuid4().hex, day_of(now), budgets.granted(need, found, now))
            row = vars(hold) | {
                "tenant": tenant,
                "input_tokens": need.input_tokens,
                "output_tokens": hold.output_tokens * need.answers,
                "expires": now + _HOLD_SECONDS,
            }
            connection.execute(holds.insert(), row)
            self._running.add(hold.key)
        return hold

    def flush(self) -> None:
        """Write the buffered usage. Call it about once a second. A failure keeps the buffer."""
        now = self._clock()
        if not self._buffer and now - self._renewed < _HOLD_SECONDS / 6:
            return
        with self._transaction() as connection:
            buffered = self._buffer[:]
            self._running -= {entry.hold for entry in buffered if entry.hold}
            sums = _summed(buffered)
            for tenant, day, key, counts in buffered:
                if key and not _release(connection, key):  # it expired, and its prompt was charged
                    sums[tenant, day].subtract(_prompt_only(counts.get("input_tokens", 0)))
            if self._running:
                mine = holds.update().where(holds.c.key.in_(self._running))
                connection.execute(mine.values(expires=now + _HOLD_SECONDS))
            for dead in connection.execute(select(holds).where(holds.c.expires < now)).all():
                if _release(connection, dead.key):
                    sums[dead.tenant, dead.day].update(_prompt_only(dead.input_tokens))
            for (tenant, day), total in sorted(sums.items()):
                _add(connection, tenant, day, total)
            connection.commit()
            del self._buffer[: len(buffered)]
            self._renewed = now

    def days(self, tenant: str | None, since: date, until: date) -> list[dict[str, Any]]:
        self.flush()
        rows = select(usage).where(usage.c.day.between(since, until), usage.c.requests > 0)
        if tenant is not None:
            rows = rows.where(usage.c.tenant == tenant)
        with self._transaction() as connection:
            found = connection.execute(rows.order_by(usage.c.day, usage.c.tenant))
            return [dict(row) for row in found.mappings()]

    def balances(self, tenant: str, budget: Budget) -> list[Balance]:
        self.flush()
        with self._transaction() as connection:
            return budgets.balances(connection, tenant, budget, day_of(self._clock()))

    def keep_flushing(self) -> None:
        """Flush periodically. Run it in a thread of its own."""
        failing = False
        while True:
            time.sleep(1)
            try:
                self.flush()
                failing = False
            except StoreUnavailable as error:
                if not failing:
                    _logger.warning("Usage is kept in memory until the store is back: %s", error)
                failing = True
                self._condense()

    def _condense(self) -> None:
        """Merge the buffered entries, so that the buffer does not grow during a database outage."""
        with self._lock:
            buffered = self._buffer[:]
            sums = _summed(entry for entry in buffered if not entry.hold)
            merged = (_Entry(tenant, day, None, total) for (tenant, day), total in sums.items())
            self._buffer[: len(buffered)] = [*(entry for entry in buffered if entry.hold), *merged]

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._lock:
            try:
                with self.engine.connect() as connection:
                    yield connection
                    connection.commit()
            except SQLAlchemyError as error:
                reason = database.cause(error)
                raise StoreUnavailable(f"the store of usage failed: {reason}") from None


def _summed(entries: Iterable[_Entry]) -> defaultdict[tuple[str, date], Counter[str]]:
    sums: defaultdict[tuple[str, date], Counter[str]] = defaultdict(Counter)
    for entry in entries:
        sums[entry.tenant, entry.day].update(entry.counts)
    return sums


def _release(connection: Connection, key: str) -> bool:
    """False if the hold was already gone."""
    return bool(connection.execute(holds.delete().where(holds.c.key == key)).rowcount)


def _prompt_only(tokens: int) -> dict[str, int]:
    return {"requests": 1, "input_tokens": tokens}


def _add(connection: Connection, tenant: str, day: date, counts: Mapping[str, int]) -> None:
    insert: Any = {"sqlite": sqlite, "postgresql": postgresql}[connection.dialect.name].insert
    values = {name: counts.get(name, 0) for name in COUNTS}
    sums = {name: usage.c[name] + value for name, value in values.items()}
    row = insert(usage).values(tenant=tenant, day=day, **values)
    connection.execute(row.on_conflict_do_update(index_elements=["tenant", "day"], set_=sums))
