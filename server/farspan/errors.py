"""The error tree. Each message gives the value, the limit and the remedy."""


class FarspanError(Exception):
    """A fault that a user can mend; its message is shown as it is."""


class UnsupportedModel(FarspanError):
    """The model, or a flag given with it, cannot run on this device."""
