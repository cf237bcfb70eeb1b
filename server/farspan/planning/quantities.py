"""Numbers as people type them and read them."""

import re
from decimal import Decimal

from farspan.errors import RequestError

GIB = 2**30
MAX_TOKENS = 100_000_000
SUFFIXES = "k is 1,000 and K is 1,024; m is 1,000,000 and M is 1,048,576, as in vLLM's flags"

_NUMBER = re.compile(r"([1-9]\d{0,2}(?:[,_ ]\d{3})+|\d+)(\.\d+)?([eE]\d{1,2})?\s?([a-zA-Z]?)")
_DECIMAL = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_BINARY = {"K": 2**10, "M": 2**20, "G": 2**30}


class PlanError(RequestError):
    """Nothing can be planned from this input."""

    code = "invalid_plan"


def tokens(text: str) -> int:
    """A length such as `128k`, `1M` or `1,000,000`. A capital is a power of two, as in vLLM."""
    return _whole(text, _BINARY)


def count(text: str) -> int:
    """A number of requests or parameters, such as `1M` or `70B`. Every suffix is decimal."""
    return _whole(text, {})


def _whole(text: str, binary: dict[str, int]) -> int:
    match = _NUMBER.fullmatch(text.strip()) if len(text) < 32 else None
    if match and (unit := binary.get(match[4]) or _DECIMAL.get(match[4].lower())):
        value = Decimal(re.sub("[,_ ]", "", match[1]) + (match[2] or "") + (match[3] or "")) * unit
        if unit > 1 or not match[2] or match[3]:  # 1.000 may be meant as a thousand
            return int(value)
    raise PlanError("must be a positive whole number, such as 8, 128k, 1M or 1,000,000")


def ceil_div(value: int, unit: int) -> int:
    return -(-value // unit)


def round_up(value: int, unit: int) -> int:
    return ceil_div(value, unit) * unit


def quoted(value: object) -> str:
    """A user's value, short and on one line, for a message."""
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


def figure(value: float) -> str:
    """Three significant digits, or the whole number from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{Decimal(f'{value:.3g}'):f}"


def size(byte_count: float) -> str:
    for unit, name in ((GIB, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if byte_count >= unit:
            return f"{figure(byte_count / unit)} {name}"
    return f"{byte_count:.0f} B"


def duration(seconds: float) -> str:
    for least, unit, name in ((7200, 3600, "h"), (120, 60, "min"), (1, 1, "s")):
        if seconds >= least:
            return f"{figure(seconds / unit)} {name}"
    return f"{figure(seconds * 1000)} ms"


def percent(share: float) -> str:
    return f"{figure(share * 100)}%"


def money(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 1 else f"${figure(dollars)}"
