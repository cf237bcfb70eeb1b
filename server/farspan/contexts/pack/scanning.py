"""Finds the comments and strings of a few languages, many times sooner than a whole lexer does."""

import re

from pygments.token import Comment, String, Text, _TokenType

Token = tuple[_TokenType, str]


def _quoted(quote: str) -> str:
    return rf"{quote}(?:[^{quote}\\\n]++|\\.)*+{quote}"


def _block(quote: str) -> str:
    return rf"{quote * 3}(?:[^{quote}\\]++|\\.|{quote}(?!{quote * 2}))*+{quote * 3}"


def _scanner(first: str, comment: str, *strings: str) -> re.Pattern[str]:
    """`first` lists the characters that can start a comment or a string.

    Where one starts neither, it matches outside the named groups.
    """
    string = "|".join([r"\A#![^\n]*", *strings, _quoted('"'), _quoted("'")])
    kinds = rf"(?P<comment>(?!\A#!)(?:{comment}))|(?P<string>{string})|."
    return re.compile(rf"""(?=[{first}"'])(?:{kinds})""", re.DOTALL)


_SLASHES = r"//[^\n]*|/\*.*?\*/"
_DIVISION = r"/(?!\*)"
_PYTHON = _scanner("#", r"#[^\n]*", _block('"'), _block("'"))
_C = _scanner(
    "/",
    r"//(?:[^\\\n]++|\\.)*+|/\*.*?\*/",
    _DIVISION,
    r'(?<=R)"(?P<end>[^\s()\\]{0,16})\(.*?(?:\)(?P=end)"|\Z)',
    r"(?<=[0-9a-fA-F])(?<!\bu8)(?<!\bcase)'(?=\w)",  # as in 1'000
    _quoted('"'),
    _quoted("'"),
    r"""["'][^\n]*""",  # as in: #error can't
)
_SCRIPT = _scanner(
    "/`",
    _SLASHES,
    r"""`(?:[^`\\$]++|\\.|\$(?!\{)|\$\{(?:[^`{}"'/]++|'[\w ,.]*'|"[\w ,.]*")*+\})*+`""",
    r"(?:(?<=[(,=:\[!&|?])|(?<=[(,=:\[!&|?] )|(?<=return ))"  # a regular expression can begin
    r"(?<![\w)\]]!)(?<![\w)\]]! )/(?!\*)(?:[^/\\\[\n]++|\\.|\[(?:[^\]\\\n]++|\\.)*+\])++/",
    r"(?<=[\w)\]!] )/=? ",
)
_SCANNERS = {
    **dict.fromkeys((".py", ".pyi"), _PYTHON),
    **dict.fromkeys((".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".cuh"), _C),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts"), _SCRIPT),
    ".go": _scanner("/`", _SLASHES, _DIVISION, "`[^`]*`"),
    ".java": _scanner("/", _SLASHES, _DIVISION, _block('"')),
}
_FORMATTED = re.compile(r"\b(?:[ft]r?|r[ft])\Z", re.IGNORECASE)


def scanned(suffix: str, text: str) -> list[Token] | None:
    """None for another language, or for a text with anything in it that takes a lexer to read."""
    if (scanner := _SCANNERS.get(suffix)) is None:
        return None
    tokens: list[Token] = []
    done = 0
    for match in scanner.finditer(text):
        found, kind, start = match[0], match.lastgroup, match.start()
        if kind is None or (scanner is _PYTHON and _is_cut_short(match)):
            return None
        if kind == "comment" or "\n" in found:
            tokens += (Text, text[done:start]), (Comment if kind == "comment" else String, found)
            done = match.end()
    return [*tokens, (Text, text[done:])]


def _is_cut_short(match: re.Match[str]) -> bool:
    """An f-string may hold its own kind of quote, between braces."""
    found, start = match[0], match.start()
    if "{" not in found or not _FORMATTED.search(match.string, max(start - 2, 0), start):
        return False
    return found.count("{") != found.count("}")
