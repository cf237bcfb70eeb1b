"""Applies the operator's and the client's choices to one request, and records what came of it."""

import time
from concurrent.futures import Executor

from farspan.compaction.budget import Policy
from farspan.compaction.checkpoints import Checkpoints
from farspan.compaction.compactor import compact
from farspan.compaction.history import History
from farspan.compaction.messages import Voice, Wire
from farspan.compaction.voices import voices
from farspan.engine.rendering import Rendered, Rendering, length
from farspan.errors import PromptTooLong
from farspan.exchange import Exchange
from farspan.metrics import Metrics
from farspan.settings import Settings


class Fitter:
    def __init__(self, settings: Settings, metrics: Metrics, background: Executor) -> None:
        self._settings, self._metrics, self._background = settings, metrics, background
        self._checkpoints = Checkpoints(settings.checkpoint_cache_mib << 20)

    def compacts(self, now: Exchange) -> bool:
        return "off" not in (self._settings.compaction, now.options.compaction)

    def policy(self, window: int, max_tokens: int | None, now: Exchange) -> Policy:
        threshold = now.options.threshold or self._settings.compaction_threshold
        return Policy(window, max_tokens, threshold, now.options.shorten_newest)

    def fit(
        self, wires: list[Wire], policy: Policy, rendering: Rendering, scope: bytes, now: Exchange
    ) -> Rendered:
        """The prompt for these messages, or PromptTooLong. It blocks: call it from a thread."""
        if self.compacts(now):
            start = time.perf_counter()
            history = History(wires, now.options.pin)
            result = compact(history, policy, rendering, self._checkpoints, scope)
            if result.report.compacted:
                wires, now.report = result.messages, result.report
                self._metrics.compacted(result.removed_now, time.perf_counter() - start)
        rendered = rendering.render(wires)
        if length(rendered) >= policy.window:
            raise PromptTooLong(length(rendered), policy.window, "Compaction is off.")
        self._background.submit(self._measure_tool_output, wires, length(rendered), rendering)
        return rendered

    def _measure_tool_output(self, wires: list[Wire], total: int, rendering: Rendering) -> None:
        output = "\n".join(text for voice, text in voices(wires) if voice is Voice.TOOL)
        self._metrics.tool_output(rendering.text(output), total)
