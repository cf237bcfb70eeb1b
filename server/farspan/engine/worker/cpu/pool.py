"""The default size of the KV pool on a machine whose memory has other uses."""

MIN_POOL_TOKENS = 32768


def pool_bytes(token_bytes: int, window: int, free_bytes: int) -> int:
    """Room for two windows in at most half the free memory, or for one in most of it.

    If the result is less than a window, vLLM refuses to start and names the window that fits.
    """
    wanted = min(max(2 * window, MIN_POOL_TOKENS) * token_bytes, free_bytes // 2)
    needed = min(window * token_bytes, free_bytes * 4 // 5)
    return max(wanted, needed)
