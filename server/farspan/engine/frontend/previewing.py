"""Takes a chat request as far as the seam, and no further, to show how it would be compacted."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from farspan.compaction.history import History
from farspan.compaction.messages import Wire
from farspan.compaction.preview import Preview, preview
from farspan.compaction.token_counts import TokenCounts
from farspan.engine.frontend.compacting import PromptFitter
from farspan.engine.frontend.rendering import Rendered, Rendering
from farspan.exchange import Exchange


@dataclass
class Previewer:
    """Stands in for the server's fitter, of which it takes the policy and nothing else.

    So it cannot reach the checkpoints, the metrics, the engine or the auxiliary models.
    """

    fitter: PromptFitter
    window: int | None
    """In place of the server's."""
    preview: Preview | None = None
    """Stays None if the request bypasses compaction."""

    def behind(self, seam: Any) -> Any:
        """A copy of the seam that renders for this previewer."""
        view = copy.copy(seam)
        view.fitter = self
        return view

    def fit(
        self,
        wires: list[Wire],
        max_tokens: int | None,
        rendering: Rendering,
        lora: Any,
        exchange: Exchange,
    ) -> Rendered:
        policy = self.fitter.policy(max_tokens, exchange)
        policy = replace(policy, window=self.window or policy.window)
        self.preview = preview(History(wires, exchange.marks), policy, TokenCounts(rendering))
        return rendering.render(self.preview.messages)
