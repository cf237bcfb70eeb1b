"""Checked access to a config's values. Configs come from anywhere, HTTP callers included."""

from collections.abc import Mapping
from typing import Any, TypeVar

from farspan.planning.quantities import PlanError, quoted

_LARGEST = 2**31
_KINDS = {str: "text", list: "a list", dict: "an object", bool: "true or false"}
T = TypeVar("T")


class Config:
    """A method given several keys treats them as aliases, and uses the first that is set."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def size(self, *keys: str) -> int:
        if value := self.number(*keys):
            return value
        found = quoted(self.values[keys[0]]) if keys[0] in self.values else "missing"
        raise PlanError(f"the config's {keys[0]} is {found}: it must be a positive whole number")

    def number(self, *keys: str) -> int:
        """Zero if it is absent or null."""
        for key in keys:
            value = self.values.get(key)
            if value is None:
                continue
            if type(value) not in (int, float) or not 0 <= value <= _LARGEST or value % 1:
                raise _wrong(key, value, f"a whole number from 0 to {_LARGEST:,}")
            return int(value)
        return 0

    def ratio(self, key: str) -> float:
        """One if it is absent or null."""
        value = self.values.get(key)
        if value is not None and (type(value) not in (int, float) or not 0 <= value <= 2**20):
            raise _wrong(key, value, f"a number from 0 to {2**20:,}")
        return 1.0 if value is None else float(value)

    def text(self, *keys: str) -> str:
        return next(filter(None, (self._typed(key, str) for key in keys)), "")

    def flag(self, key: str) -> bool:
        return self._typed(key, bool)

    def items(self, *keys: str) -> list[Any]:
        return next(filter(None, (self._typed(key, list) for key in keys)), [])

    def names(self, *keys: str) -> list[str]:
        """The strings in all of these lists."""
        return [item for key in keys for item in self.items(key) if isinstance(item, str)]

    def child(self, *keys: str) -> "Config":
        return Config(next(filter(None, (self._typed(key, dict) for key in keys)), {}))

    def of_layer(self, key: str, layer: int) -> Any:
        """One layer's entry in a list or a pattern. None if there is no such list."""
        entries = self.values[key] if isinstance(self.values.get(key), str) else self.items(key)
        if entries and layer >= len(entries):
            raise PlanError(f"the config's {key} has {len(entries)} entries, fewer than its layers")
        return entries[layer] if entries else None

    def overlaid(self, values: Mapping[str, Any]) -> "Config":
        return Config({**self.values, **values}) if values else self

    def _typed(self, key: str, kind: type[T]) -> T:
        value = self.values.get(key)
        if value is None:
            return kind()
        if not isinstance(value, kind):
            raise _wrong(key, value, _KINDS[kind])
        return value


def _wrong(key: str, value: object, wanted: str) -> PlanError:
    return PlanError(f"the config's {key} is {quoted(value)}: it must be {wanted}")
