"""The error tree. Each message gives the value, the limit and the remedy."""

from collections.abc import Mapping
from types import MappingProxyType


class FarspanError(Exception):
    """A fault that a user can mend; its message is shown as it is."""


class UnsupportedModel(FarspanError):
    """The model, or a flag given with it, cannot run on this device."""


class IncompatibleEngine(FarspanError):
    def __init__(self, fault: str) -> None:
        super().__init__(
            f"the installed vLLM is not the one that farspan extends: {fault}. Install farspan "
            "again, with the versions that it pins"
        )


class RequestError(FarspanError, ValueError):
    """The client's fault. It is a ValueError so that vLLM's own handlers answer 400 too."""

    status = 400
    code = "invalid_request"
    param: str | None = None
    """The field at fault, for OpenAI's clients."""
    error_code: str | None = None
    """The name by which Anthropic's SDK picks the class of its exception."""
    headers: Mapping[str, str] | None = None


class BadField(RequestError):
    def __init__(self, param: str, message: str, error_code: str | None = None) -> None:
        super().__init__(message)
        self.param, self.error_code = param, error_code


class BrokenSeal(RequestError):
    code = "invalid_encrypted_content"
    error_code = "compaction_signature_invalid"

    def __init__(self, what: str, reason: str) -> None:
        super().__init__(f"the {what} cannot be opened: {reason}")


class NotFound(RequestError):
    status = 404

    def __init__(self, param: str, code: str, message: str) -> None:
        super().__init__(message)
        self.param, self.code = param, code


class Unauthorized(RequestError):
    status = 401
    code = "invalid_api_key"
    headers = MappingProxyType({"www-authenticate": "Bearer"})


class Forbidden(RequestError):
    status = 403
    code = "insufficient_permissions"


class OverBudget(RequestError):
    status = 429
    code = "insufficient_quota"

    def __init__(self, message: str, remaining: int, seconds: int) -> None:
        super().__init__(message)
        self.headers = {"retry-after": str(seconds), "x-farspan-budget-remaining": str(remaining)}


class RequestTooLarge(RequestError):
    status = 413
    code = "request_too_large"


class StoreFull(RequestTooLarge):
    code = "store_full"


class StoreUnavailable(RequestError):
    """Not the client's fault, but it is the client that must try again."""

    status = 503
    code = "store_unavailable"


class Draining(RequestError):
    status = 503
    code = "server_shutting_down"
    headers = MappingProxyType({"retry-after": "1", "connection": "close"})

    def __init__(self) -> None:
        super().__init__("this server is shutting down: send the request again, or to another")


class CompactionFailed(RequestError):
    """A fault of farspan's own. Its details go to the log, without the conversation's text."""

    status = 500
    code = "compaction_failed"

    def __init__(self) -> None:
        super().__init__(
            "compaction failed, so nothing was sent to the model: see the server's log"
        )


class HandedOver(RequestError):
    """Not a fault: it stops vLLM's handler, where a client asked for a compaction and no answer."""


class PromptTooLong(RequestError):
    """Worded so that agents and SDKs that match on the text all recognise an overflow."""

    code = "context_length_exceeded"

    def __init__(self, tokens: int, window: int, reason: str) -> None:
        maximum = min(window, tokens - 1)  # a prompt that fills the window leaves no answer
        super().__init__(
            f"prompt is too long: {tokens} tokens > {maximum} maximum. "
            f"This model's maximum context length is {window} tokens; "
            f"your input exceeds the context window. {reason}"
        )
