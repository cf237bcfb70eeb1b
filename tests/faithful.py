"""A `--middleware` for tests. The engine writes each summary, and a faithful one takes its place.

Random weights take as long as any over a summary, but theirs would fail the checks.
"""

import json

from farspan.engine.frontend.own_requests import OwnRequests

_summarise = OwnRequests.summarise


def _faithfully(self, messages, question):
    _summarise(self, messages, question)
    return json.dumps({"goal": ["read each module"], "done": ["the build parser writes a report"]})


class Middleware:
    def __init__(self, app):
        OwnRequests.summarise = _faithfully
        self._app = app

    async def __call__(self, scope, receive, send):
        await self._app(scope, receive, send)
