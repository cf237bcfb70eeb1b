"""What one turn cost, and what a whole play adds up to."""

import statistics
from dataclasses import dataclass, field

from farspan.compaction.messages import Wire

SUMMARY_TOKENS = 400
"""The tokens that a gateway's summary may generate and, where they are only counted, does."""


@dataclass
class Turn:
    waited: int = 0
    """Tokens computed while the client waited, but for its answer."""
    background: int = 0
    prompt_tokens: int = 0
    compacted: bool = False
    summary_tokens: int = 0
    summary_cached: int = 0
    seconds: float | None = None
    """To the first token."""
    pause: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Played:
    turn: Turn
    prompt: list[Wire] | None = None
    """What the model was shown, where that is known."""


@dataclass
class Share:
    part: int = 0
    whole: int = 0

    def add(self, found: list[bool]) -> None:
        self.part += sum(found)
        self.whole += len(found)

    def __str__(self) -> str:
        return f"{self.part / self.whole:.1%} of {self.whole:,}" if self.whole else "-"


@dataclass
class Play:
    transcript: str
    player: str
    turns: list[Turn] = field(default_factory=list)
    lost: Share = field(default_factory=Share)
    """Of the paths and identifiers that a reply reuses, those that its prompt lacked."""
    rules: Share = field(default_factory=Share)
    evidence: Share = field(default_factory=Share)

    @property
    def waited(self) -> int:
        return sum(turn.waited for turn in self.turns)

    @property
    def computed(self) -> int:
        return self.waited + sum(turn.background for turn in self.turns)

    def row(self, floor: int) -> dict[str, str]:
        compacting = [turn for turn in self.turns if turn.compacted]
        seconds = [turn.seconds for turn in compacting if turn.seconds is not None]
        asked = sum(turn.summary_tokens for turn in self.turns)
        cached = sum(turn.summary_cached for turn in self.turns)
        return {
            "": self.player,
            "waited for": f"{self.waited:,} ({self.waited / max(floor, 1):.2f}x)",
            "computed": f"{self.computed:,} ({self.computed / max(floor, 1):.2f}x)",
            "compactions": f"{len(compacting):,}",
            "worst of them": f"{max((turn.waited for turn in compacting), default=0):,}",
            "their first token": f"{statistics.median(seconds):.2f} s" if seconds else "-",
            "summary cached": f"{cached / asked:.1%}" if asked else "-",
            "names lost": str(self.lost),
            "rules kept": str(self.rules),
            "evidence": str(self.evidence),
            "failed": f"{sum(turn.error is not None for turn in self.turns):,}",
        }
