"""What compaction did to a request. One record feeds the terminal, the JSON and the header."""

from dataclasses import dataclass

from farspan.compaction.budget import Policy
from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.history import History
from farspan.compaction.messages import Form

STAGES = ("clear", "compress", "fold")
"""Those that remove tokens. Recall follows them, and adds some."""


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
    memory_tokens: int = 0
    """What stands in the prompt for the turns that have left it."""
    user_messages_left_out: int = 0
    """Those of which the memory shows nothing."""
    commitments_left_out: int = 0
    """The person's sentences that read like standing orders, and that it does not show."""
    standing_left_out: int = 0
    """Tokens of the task, instruction files, skills and plans that it does not show."""
    summaries: int = 0
    """Compactions that used a new summary."""
    recalled_tokens: int = 0
    left_to_recall: int = 0
    """Messages that the prompt no longer has whole, and that a later turn can bring back."""

    @property
    def header(self) -> str:
        """An HTTP structured-field dictionary. It holds numbers only, never a user's text."""
        fields = {
            "tokens-before": self.tokens_before,
            "tokens-after": self.tokens_after,
            "compactions": self.compactions,
            **{stage.name: stage.tokens_before - stage.tokens_after for stage in self.stages},
            "memory-tokens": self.memory_tokens,
            "user-messages-left-out": self.user_messages_left_out,
            "commitments-left-out": self.commitments_left_out,
            "standing-left-out": self.standing_left_out,
            "summaries": self.summaries,
            "left-to-recall": self.left_to_recall,
        }
        return ", ".join(f"{name}={value}" for name, value in fields.items())


def report(
    history: History,
    policy: Policy,
    tokens: int,
    messages: int,
    checkpoint: Checkpoint | None = None,
    recalled: int = 0,
) -> Report:
    """Of a prompt of `tokens` and `messages`, made from this checkpoint."""
    sent = len(history.messages)
    if checkpoint is None:
        return Report(False, policy.window, tokens, tokens, sent, messages)
    before = left = tokens - recalled + checkpoint.removed.total()
    stages = []
    for name in STAGES:
        stages.append(Stage(name, left, left - checkpoint.removed[name]))
        left -= checkpoint.removed[name]
    if recalled:
        stages.append(Stage("recall", left, tokens))
    whole = len(history.head) + sum(message.form is Form.RAW for message in checkpoint.messages)
    carried = history.resumed.compactions if history.resumed else 0
    return Report(
        compacted=checkpoint.compactions > carried or recalled > 0,
        window=policy.window,
        tokens_before=before,
        tokens_after=tokens,
        messages_before=sent,
        messages_after=messages,
        compactions=checkpoint.compactions,
        stages=tuple(stages),
        memory_tokens=checkpoint.coverage.tokens,
        user_messages_left_out=checkpoint.coverage.people_left_out,
        commitments_left_out=checkpoint.coverage.orders_left_out,
        standing_left_out=checkpoint.coverage.standing_left_out,
        summaries=checkpoint.summaries,
        recalled_tokens=recalled,
        left_to_recall=(checkpoint.end - whole) * policy.remembers,
    )
