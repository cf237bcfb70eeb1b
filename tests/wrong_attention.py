"""A `--worker-extension-cls` for tests. Loading it makes shared prefixes go wrong in the worker."""

import os

from farspan.engine.worker.cpu import attention

_attend = attention.paged_attention


def _wrongly(query, keys, values, plan, scale):
    """It errs only in a decode on the real pool, so that only the proof's second half can tell."""
    if plan.sharers and os.environ["WRONG_ATTENTION"] == "crash":
        os.abort()
    if plan.sharers == plan.tokens and len(keys) > 1000:
        query = query.flip(-1)
    return _attend(query, keys, values, plan, scale)


attention.paged_attention = _wrongly


class Extension:
    pass
