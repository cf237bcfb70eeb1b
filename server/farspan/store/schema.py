"""The tables as they are today. A change here needs a revision in `migrations/versions`."""

from sqlalchemy import (
    BigInteger,
    Column,
    Date,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
)

metadata = MetaData()

turns = Table(
    "farspan_turns",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("parent", String(32)),
    Column("root", String(32), nullable=False),
    Column("tenant", String(64), nullable=False),
    # A hash of the tenant and the response's id. A turn that was deleted or has expired has no
    # name and no reply, and stays only while a later turn is built on it.
    Column("name", String(64)),
    Column("created", Double, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("format", Integer, nullable=False),
    Column("reply", LargeBinary),
    Column("output", LargeBinary, nullable=False),
    Column("input", LargeBinary, nullable=False),
    Index("farspan_turns_name", "name", unique=True),
    Index("farspan_turns_created", "created", "name"),
    Index("farspan_turns_root", "root", "tenant", "created", "size"),
)

totals = Table(
    "farspan_totals",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("size", BigInteger, nullable=False),
)
"""One row: the sum of the turns' sizes. Each writer locks it first, which serialises writes."""

COUNTS = "requests", "input_tokens", "cached_tokens", "output_tokens"

usage = Table(
    "farspan_usage",
    metadata,
    Column("tenant", String(64), primary_key=True),
    Column("day", Date, primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in COUNTS),
)

holds = Table(
    "farspan_holds",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("tenant", String(64), nullable=False),
    Column("day", Date, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("expires", Double, nullable=False),
)
"""Tokens reserved by running requests, for tenants that have a budget."""
