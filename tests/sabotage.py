"""A `--middleware` for tests. Loading it makes compaction go wrong on certain words."""

from dataclasses import replace

from farspan.compaction.stages.pipeline import Compaction

RAISE, LOSE = "sabotage-by-raising", "sabotage-by-losing"
_run = Compaction.run


def _sabotaged(self, draft, *arguments, **options):
    newest = self.history.messages[-1]
    if RAISE in newest.text:
        raise KeyError(newest.text)
    made = _run(self, draft, *arguments, **options)
    if LOSE in newest.text and made.end > newest.index:
        return replace(made, messages=made.messages[:-1])
    return made


class Middleware:
    def __init__(self, app):
        Compaction.run = _sabotaged
        self._app = app

    async def __call__(self, scope, receive, send):
        await self._app(scope, receive, send)
