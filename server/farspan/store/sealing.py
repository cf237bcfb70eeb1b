"""Authenticated encryption of what clients hold for us.

A sealed text is `fsp1.` and then, in URL-safe base64, a nonce and the AES-256-GCM encryption of
the deflated data. The tenant and the purpose go into the key. Every later release opens it.
"""

import base64
import re
import secrets
import zlib
from collections.abc import Sequence
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from farspan.errors import BrokenSeal, FarspanError
from farspan.settings import Settings
from farspan.store.files import private_file

_PREFIX = "fsp1."
_NONCE_BYTES = 12
_SHORTEST_SECRET = 32


class Sealer:
    def __init__(self, keys: Sequence[str]) -> None:
        """The first secret encrypts. Any of them can decrypt, which allows key rotation."""
        if not keys or min(map(len, keys)) < _SHORTEST_SECRET:
            raise FarspanError(
                f"each secret, in FARSPAN_SECRET or FARSPAN_HOME/secret, needs {_SHORTEST_SECRET} "
                "characters or more: make one with `openssl rand -hex 32`"
            )
        self._keys = keys

    @staticmethod
    def of(settings: Settings) -> "Sealer":
        text = settings.secret
        if text is None:
            path = settings.home.expanduser() / "secret"
            try:
                text = private_file(path, f"{secrets.token_hex(32)}\n".encode()).read_text()
            except (OSError, UnicodeError) as error:
                raise FarspanError(f"cannot use {path}: {error}. Set FARSPAN_SECRET") from None
        return Sealer(text.replace(",", " ").split())

    def seal(self, data: bytes, tenant: str, purpose: str) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        cipher = _cipher(self._keys[0], tenant, purpose)
        return _text(nonce + cipher.encrypt(nonce, zlib.compress(data, 1), None))

    def open(self, text: str, tenant: str, purpose: str) -> bytes:
        if not text.startswith(_PREFIX):
            if re.match(r"fsp\d+\.", text):
                raise BrokenSeal(purpose, "it was altered, or a later release of farspan made it")
            raise BrokenSeal(purpose, "it was altered, or farspan did not make it")
        for key in self._keys:
            with suppress(ValueError, InvalidTag):
                raw = base64.urlsafe_b64decode(text.removeprefix(_PREFIX))
                if _text(raw) == text:  # the decoder passes over stray characters and bits
                    nonce, sealed = raw[:_NONCE_BYTES], raw[_NONCE_BYTES:]
                    data = _cipher(key, tenant, purpose).decrypt(nonce, sealed, None)
                    return zlib.decompress(data)
        raise BrokenSeal(
            purpose,
            "it was altered, or made for another API key, or by a server with another secret "
            "(FARSPAN_SECRET)",
        )


def _cipher(secret: str, tenant: str, purpose: str) -> AESGCM:
    context = f"{_PREFIX}{purpose}\0{tenant}".encode()
    return AESGCM(HKDF(SHA256(), 32, salt=None, info=context).derive(secret.encode()))


def _text(raw: bytes) -> str:
    return _PREFIX + base64.urlsafe_b64encode(raw).decode()
