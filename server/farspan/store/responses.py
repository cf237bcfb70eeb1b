"""Stored responses in one database. Each turn is held once, and points to the one before."""

import hashlib
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, Engine, literal, select
from sqlalchemy.exc import SQLAlchemyError

from farspan.errors import StoreUnavailable
from farspan.store import removal
from farspan.store.database import cause
from farspan.store.schema import totals, turns

_FORMAT = 1
"""A turn's `input` and `output` are JSON lists of Responses items. `reply` is the rest of it."""
_ROW_BYTES = 1024
"""Bytes that a row and its index entries take, beyond the turn's own data."""


@dataclass(frozen=True)
class Turn:
    input: bytes
    output: bytes
    reply: bytes | None = None
    """Loaded for the turn that was asked for, and not for those before it."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


class Responses:
    """Its methods block, and have committed when they return."""

    def __init__(
        self, engine: Engine, cap: int, seconds: float, clock: Callable[[], float] = time.time
    ) -> None:
        self.engine = engine
        self._cap, self._seconds, self._clock = cap, seconds, clock

    def load(self, tenant: str, response_id: str, *, history: bool) -> list[Turn]:
        """The response's turn, preceded by its ancestors if `history` is set. Empty if unknown."""
        live = _named(tenant, response_id) & (turns.c.created > self._clock() - self._seconds)
        line = select(turns.c.key, turns.c.parent, literal(0).label("back")).where(live)
        chain = line.cte(recursive=history)
        if history:
            step = select(turns.c.key, turns.c.parent, chain.c.back + 1)
            chain = chain.union_all(step.where(turns.c.key == chain.c.parent))
        reply = select(turns.c.reply).where(turns.c.key == chain.c.key, chain.c.back == 0)
        rows = select(
            chain.c.back,
            turns.c.format,
            turns.c.input,
            turns.c.output,
            reply.correlate(chain).scalar_subquery(),
            turns.c.key,
        ).join_from(chain, turns, turns.c.key == chain.c.key)
        with self._transaction() as connection:
            found = sorted(connection.execute(rows), key=lambda row: -row.back)
        if any(row.format != _FORMAT for row in found):
            raise StoreUnavailable("a later release of farspan stored this response")
        return [Turn(*row[2:]) for row in found]

    def save(self, tenant: str, response_id: str, chain: Sequence[Turn]) -> None:
        """Store the chain's last turn, and any before it that this database lacks."""
        with self._writing() as connection:
            removal.forget(connection, _named(tenant, response_id))
            first = len(chain) - 1
            while first and not connection.scalar(
                select(turns.c.key).where(turns.c.key == chain[first - 1].key)
            ):
                first -= 1
            for place, turn in enumerate(chain[first:], first):
                reply = turn.reply if turn is chain[-1] else None
                size = _ROW_BYTES + len(turn.input) + len(turn.output) + len(reply or b"")
                row = vars(turn) | {
                    "parent": chain[place - 1].key if place else None,
                    "root": chain[0].key,
                    "tenant": tenant,
                    "name": _name(tenant, response_id) if turn is chain[-1] else None,
                    "created": self._clock(),
                    "size": size,
                    "format": _FORMAT,
                    "reply": reply,
                }
                connection.execute(turns.insert(), row)
                removal.account(connection, size)
            removal.make_room(connection, self._cap, spared=chain[0].key)

    def delete(self, tenant: str, response_id: str) -> bool:
        with self._writing() as connection:
            return removal.forget(connection, _named(tenant, response_id))

    def expire(self) -> None:
        old = turns.c.name.is_not(None) & (turns.c.created <= self._clock() - self._seconds)
        with self._transaction() as connection:
            if not connection.scalar(select(turns.c.created).where(old).limit(1)):
                return
        with self._writing() as connection:
            removal.forget(connection, old)

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._transaction() as connection:
            connection.execute(totals.update().values(size=totals.c.size))
            yield connection

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except SQLAlchemyError as error:
            raise StoreUnavailable(f"the store of responses failed: {cause(error)}") from None


def _name(tenant: str, response_id: str) -> str:
    return hashlib.sha256(f"{tenant}\0{response_id}".encode()).hexdigest()


def _named(tenant: str, response_id: str) -> ColumnElement[bool]:
    return turns.c.name == _name(tenant, response_id)
