"""Text to token ids, by fastokens where it gives the same ids as the model's own tokenizer."""

from typing import Any

from farspan.tokens.markers import SEAL, Markers

_PROBES = (
    "",
    " leading space, trailing space ",
    "It's 3.14159, I'LL say; they've 1234567890 o'clock.\r\n\r\n\tTabs\t\tand   spaces \n \n",
    'def f(x):\n        return {"a": [1, 2]}  # /usr/lib/x_y.py:12 \\n <b>&amp;</b>',
    "한국어 문장입니다. 日本語のテキスト、中文。 Привет, мир! مرحبا नमस्ते ไทย",
    "e\u0301 \u00e9 \u1112\u1161\u11ab ﬁ ① Ａ \u00a0\u2003\u200b\ufeff \x00\x1b[0m\x85 İſ",
    "👩‍👩‍👧 🇰🇷 𝕏 \U0010fffd",
    "=" * 700 + " " * 300 + "a" * 900 + "\n" * 70,
)
_WORTH_FASTOKENS = 500_000
"""So many characters take the model's own tokenizer as long as fastokens takes to load."""


class Tokens:
    """Safe to call from any thread, if the tokenizer that it is given is."""

    def __init__(self, tokenizer: Any, markers: Markers, *, lazy: bool = False) -> None:
        """`lazy` is for a command: fastokens loads only once there is text enough to repay that."""
        self.markers = markers
        self._tokenizer = tokenizer
        # transformers would warn of each text that is longer than the window.
        self._quiet = {"verbose": False} if hasattr(tokenizer, "deprecation_warnings") else {}
        self._fast: Any = None
        self._patience = _WORTH_FASTOKENS if lazy else None
        self.slow_because = "it has not been needed" if lazy else self._adopt_fastokens()
        """Why fastokens is not in use, if it is not."""

    def _adopt_fastokens(self) -> str | None:
        import fastokens

        try:
            fast = fastokens.Tokenizer.from_json_str(self._tokenizer.backend_tokenizer.to_str())
        except (AttributeError, ValueError) as error:
            return f"it cannot load this tokenizer: {error}"
        fast.no_truncation()  # some tokenizer files were saved with these on
        fast.no_padding()
        added = [token.content for token in self._tokenizer.added_tokens_decoder.values()]
        probes = [*_PROBES, " a ".join(added), "\n".join(added), "".join(added)]
        for text in (*probes, "".join(_PROBES) * 40):  # a long text is encoded in parallel
            for special in (False, True):
                ids = fast.encode(text, add_special_tokens=special).ids
                if ids != self._reference(text, special):
                    return f"its ids differ on {text[:40]!r}"
        self._fast = fast
        return None

    def encode(self, prompt: str, *, add_special_tokens: bool) -> list[int]:
        """The ids of a rendered prompt. Sealed markers come out as ordinary tokens."""
        self._expect(prompt)
        first, *rest = prompt.split(SEAL)
        ids = self._encode(first, add_special_tokens)
        if not rest:
            return ids
        # The tokenizer's own closing tokens belong after the last piece.
        bare = self._encode(first, False) if add_special_tokens else ids
        cut = next(i for i in range(len(ids) + 1) if ids[i : i + len(bare)] == bare) + len(bare)
        ids[cut:cut] = [token for piece in rest for token in self._encode(piece, False)]
        return ids

    def count(self, text: str) -> int:
        """The tokens of a user's or a tool's text."""
        if not text:
            return 0
        self._expect(text)
        pieces = self.markers.seal(text).split(SEAL)
        if self._fast is None:
            return sum(len(self._encode(piece, False)) for piece in pieces)
        return sum(len(self._fast.encode(piece)) for piece in pieces)

    def _expect(self, text: str) -> None:
        if (patience := self._patience) is not None:
            self._patience = left = patience - len(text) if len(text) < patience else None
            if left is None:
                self.slow_because = self._adopt_fastokens()

    def _encode(self, text: str, special: bool) -> list[int]:
        if self._fast is None:
            return self._reference(text, special)
        ids: list[int] = self._fast.encode(text, add_special_tokens=special).ids
        return ids

    def _reference(self, text: str, special: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=special, **self._quiet))
