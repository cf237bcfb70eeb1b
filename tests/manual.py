"""The README and the docs, as pages and examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(*languages: str) -> list[tuple[str, str, str]]:
    """Each fenced block's page, language and text."""
    return [
        (path.name, language, text)
        for path, page in PAGES.items()
        for language, text in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
        if language in languages
    ]


def commands() -> list[str]:
    """The lines that call farspan or curl, less their prompts, comments and optional parts."""
    found = []
    for _, language, text in blocks("sh", "console"):
        for line in text.replace("\\\n", "").splitlines():
            if language == "console" and not line.startswith("$ "):
                continue
            line = re.sub(r"^\$ |\s+#.*| \[[^]]*\]", "", line)
            if re.search(r"(^|\| )(farspan|curl) ", line):
                found.append(line)
    return found


def takes_the_machine(command: str) -> bool:
    return command.startswith(("farspan serve", "farspan bench"))
