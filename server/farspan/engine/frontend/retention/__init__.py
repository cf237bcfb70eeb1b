"""Reads what a client asks of the prefix cache, for the engine core to act on."""
