"""What farspan knows of the HTTP request in hand. vLLM's handlers lie between those who need it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from farspan.compaction.handover import Demand, Handover, SummaryUsage
from farspan.compaction.history import Marks
from farspan.compaction.report import Report
from farspan.errors import RequestError
from farspan.settings import RequestOptions
from farspan.tenants import Tenant


@dataclass
class Exchange:
    arrival: float
    """When the request's headers came, by `time.time`."""
    tenant: Tenant | None = None
    body: Any = None
    """The parsed JSON body."""
    options: RequestOptions = field(default_factory=RequestOptions)
    report: Report | None = None
    """Set if the request was changed."""
    retention: Any = None
    """How long the client asks for the prompt to stay cached."""
    first_token_seen: bool = False
    resumed: Handover | None = None
    """What the client brought back. It stands where a user message holds `handover.PLACE`."""
    demand: Demand | None = None
    handover: Handover | None = None
    """Set if the demand was met. It covers all of the request's messages."""
    summary: SummaryUsage | None = None
    """Set if the client waited for the model to write a summary."""
    conversation: str = ""
    """The same for each of its requests."""
    charged: bool = True
    """False for work that farspan does unasked."""
    admitted: bool = False
    """The tenant's budget holds tokens for it."""
    refusal: RequestError | None = None
    """Why the budget did not."""
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    """Called when the reply has ended. They must not block."""

    @property
    def marks(self) -> Marks:
        options = self.options
        return Marks(options.pin, options.optional, options.importance, options.notes)

    @property
    def owner(self) -> str:
        return self.tenant.owner if self.tenant else ""


current_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)
