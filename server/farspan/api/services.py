"""What the protocols' routes share for as long as the server runs."""

from dataclasses import dataclass, field
from typing import Any

from farspan.engine.frontend.rendering import logger
from farspan.engine.frontend.seam import Seam
from farspan.errors import BadField
from farspan.exchange import Exchange
from farspan.settings import Settings
from farspan.store.sealing import Sealer
from farspan.store.tiers import ResponseStore

_NO_SEAM = "vLLM renders this model without a chat template"


@dataclass(frozen=True)
class Services:
    settings: Settings
    sealer: Sealer
    responses: ResponseStore
    has_seam: bool
    background_owners: dict[str, str] = field(default_factory=dict)
    """The tenant of each response that vLLM's own background mode holds."""

    @staticmethod
    def start(state: Any, settings: Settings) -> "Services":
        has_seam = isinstance(state.online_renderer, Seam)
        if not has_seam:
            logger.warning(
                "Requests for compaction, and compaction items and blocks, get a 400: %s. "
                "Stored responses, token counts and the clearing edits work.",
                _NO_SEAM,
            )
        return Services(settings, Sealer.of(settings), ResponseStore(settings), has_seam)

    @property
    def compacts(self) -> bool:
        return self.has_seam and self.settings.compaction != "off"

    def check_compaction(self, exchange: Exchange, param: str) -> None:
        """Refuse what the request asks of the seam, if that would not be done."""
        if (exchange.demand or exchange.resumed) and not self.has_seam:
            raise BadField(param, f"compaction ('{param}') is not available: {_NO_SEAM}")
        if exchange.demand and not self.compacts:
            raise BadField(param, f"'{param}' asks for compaction, and --compaction is off")
        if exchange.demand and exchange.options.compaction == "off":
            raise BadField(param, f"'{param}' asks for compaction, and farspan.compaction is off")


def services(request: Any) -> Services:
    found: Services = request.app.state.farspan_services
    return found
