"""What compaction did to a request. One record feeds the terminal, the JSON and the header."""

from dataclasses import dataclass

STAGES = ("clear", "compress", "fold")


@dataclass(frozen=True)
class Stage:
    name: str
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True)
class Report:
    compacted: bool
    window: int
    tokens_before: int
    """The prompt's tokens plus all that the stages removed."""
    tokens_after: int
    messages_before: int
    messages_after: int
    compactions: int = 0
    """Over the whole conversation."""
    stages: tuple[Stage, ...] = ()
    """Each stage's effect, summed over those compactions."""
    commitments_left_out: int = 0

    @property
    def header(self) -> str:
        """An HTTP structured-field dictionary. It holds numbers only, never a user's text."""
        fields = {
            "tokens-before": self.tokens_before,
            "tokens-after": self.tokens_after,
            "compactions": self.compactions,
            **{stage.name: stage.tokens_before - stage.tokens_after for stage in self.stages},
            "commitments-left-out": self.commitments_left_out,
        }
        return ", ".join(f"{name}={value}" for name, value in fields.items())
