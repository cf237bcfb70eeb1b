"""Serves the pages and their assets. These hold no data, and load nothing from other hosts."""

from pathlib import Path

from fastapi import APIRouter, Response
from starlette.requests import Request

_ASSETS = Path(__file__).with_name("assets")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}

FILES = {
    f"/{file.stem}" if file.suffix == ".html" else f"/assets/{file.name}": file
    for file in _ASSETS.iterdir()
    if file.suffix in _TYPES
}
"""The files by URL path. They need no API key, because a browser cannot send one for them."""

router = APIRouter(include_in_schema=False)


def _serve(request: Request) -> Response:
    file = FILES[request.scope["route"].path]
    return Response(file.read_bytes(), media_type=_TYPES[file.suffix], headers=_HEADERS)


for _path in FILES:
    router.add_api_route(_path, _serve)
