"""Opens SQLite or PostgreSQL, and brings its tables up to date."""

from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from farspan.errors import FarspanError, StoreUnavailable
from farspan.settings import Settings
from farspan.store.files import private_file

IN_MEMORY = URL.create("sqlite")
_PRAGMAS = "auto_vacuum = FULL", "secure_delete = ON", "synchronous = FULL", "temp_store = MEMORY"
"""With these and SQLite's rollback journal, no deleted text stays in any file."""
_ONE_MIGRATOR = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('farspan'))",
}


def address(settings: Settings) -> URL:
    if settings.store_url == "memory":
        return IN_MEMORY
    if settings.store_url is None:
        return IN_MEMORY.set(database=str(settings.home.expanduser() / "responses.db"))
    try:
        url = make_url(settings.store_url)
    except (ArgumentError, ValueError):
        url = IN_MEMORY
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(Path(url.database or "").expanduser()))
    raise FarspanError("--store-url must be sqlite:///FILE, postgresql://USER@HOST/DB or memory")


def connect(url: URL) -> Engine:
    try:
        engine = _sqlite(url) if url.drivername == "sqlite" else _postgresql(url)
        _migrate(engine)
    except (OSError, SQLAlchemyError) as error:
        raise StoreUnavailable(f"cannot open the store at {_shown(url)}: {cause(error)}") from None
    except CommandError as error:
        raise FarspanError(
            f"the store at {_shown(url)} was written by a later release of farspan: {error}"
        ) from None
    return engine


def cause(error: Exception) -> str:
    """The first line of the driver's error. Later lines may quote stored text."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _shown(url: URL) -> str:
    return url.set(query={}).render_as_string(hide_password=True)


def _sqlite(url: URL) -> Engine:
    """One connection, for one thread at a time."""
    if url.database:
        private_file(Path(url.database))  # SQLite gives its journal the same mode
    options = {"check_same_thread": False, "timeout": 60}
    engine = create_engine(url, poolclass=StaticPool, connect_args=options, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(url: URL) -> Engine:
    url = url.set(query={"connect_timeout": "5", "tcp_user_timeout": "10000", **url.query})
    return create_engine(url, pool_pre_ping=True, hide_parameters=True)


def _migrate(engine: Engine) -> None:
    with engine.begin() as connection:
        connection.exec_driver_sql(_ONE_MIGRATOR[engine.name])
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "farspan.store:migrations")
        command.upgrade(config, "head")
