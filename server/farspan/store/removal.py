"""What leaves the store: deleted and expired turns, and conversations past the size cap."""

from collections import Counter, defaultdict

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from farspan.errors import StoreFull
from farspan.store.schema import totals, turns


def account(connection: Connection, change: int) -> None:
    connection.execute(totals.update().values(size=totals.c.size + change))


def forget(connection: Connection, which: ColumnElement[bool]) -> bool:
    """Make these turns unreachable by id, and delete those that no reachable turn descends from."""
    roots = connection.scalars(select(turns.c.root).where(which).distinct()).all()
    if roots:
        connection.execute(turns.update().where(which).values(name=None, reply=None))
    for root in roots:
        outline = select(turns.c.key, turns.c.parent, turns.c.name, turns.c.size)
        unneeded = {row.key: row for row in connection.execute(outline.where(turns.c.root == root))}
        for key in [row.key for row in unneeded.values() if row.name]:
            while key in unneeded:
                key = unneeded.pop(key).parent
        if unneeded:
            one = turns.delete().where(turns.c.key == bindparam("gone"))
            connection.execute(one, [{"gone": key} for key in unneeded])
            account(connection, -sum(row.size for row in unneeded.values()))
    return bool(roots)


def make_room(connection: Connection, cap: int, spared: str) -> None:
    """Past the cap, the tenant that holds the most loses its least recent conversations."""
    total = connection.execute(select(totals.c.size)).scalar_one()
    if total <= cap:
        return
    held: Counter[str] = Counter()
    conversations: dict[str, list[tuple[str, int]]] = defaultdict(list)
    sizes = select(turns.c.root, turns.c.tenant, func.sum(turns.c.size))
    newest_first = sizes.group_by(turns.c.root, turns.c.tenant).order_by(
        func.max(turns.c.created).desc()
    )
    for root, tenant, size in connection.execute(newest_first):
        held[tenant] += int(size)
        if root != spared:
            conversations[tenant].append((root, int(size)))
    left, gone = total, []
    while left > cap - cap // 32:  # a little more than needed, so that this runs seldom
        [(tenant, _)] = held.most_common(1)
        if not conversations[tenant]:
            break
        root, size = conversations[tenant].pop()
        gone.append({"gone": root})
        held[tenant] -= size
        left -= size
    if left > cap:
        raise StoreFull(
            f"this conversation would take the store to {left} bytes > {cap} maximum "
            "(--store-mib). Send 'store': false, or delete responses"
        )
    connection.execute(turns.delete().where(turns.c.root == bindparam("gone")), gone)
    account(connection, left - total)
