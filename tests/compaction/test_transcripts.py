"""Real transcripts, turn by turn, on Granite's template. They are not part of the repository."""

import json
import os
from pathlib import Path

import pytest

from conversations import requests_of
from farspan.compaction.cache import Cache
from farspan.compaction.messages import read_messages
from farspan.tokens.offline import OfflineCounter

FOLDER = Path(__file__).parents[3] / "shared/data/transcripts"
FILES = sorted(Path(os.environ.get("FARSPAN_TRANSCRIPTS", FOLDER)).glob("*.json"))


@pytest.fixture(scope="module")
def counter():
    return OfflineCounter("ibm-granite/granite-4.0-350m")


@pytest.mark.skipif(not FILES, reason="set FARSPAN_TRANSCRIPTS to a folder of transcripts")
@pytest.mark.parametrize("window", [8192, 16384, 32768])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_turn_fits_and_extends_the_last(fit, counter, file, window):
    request = json.loads(file.read_bytes())
    counter.tools = request.get("tools") or None
    checkpoints, previous = Cache(1 << 28), []
    for sent in requests_of(read_messages(request["messages"])):
        result = fit(sent, window, counter=counter, checkpoints=checkpoints)
        assert counter.prompt(result.messages) <= window - window // 16
        assert result.messages[-1]["role"] == sent[-1]["role"]
        assert result.removed_now or result.messages[: len(previous)] == previous
        previous = result.messages
    assert fit(sent, window, counter=counter).messages == previous
