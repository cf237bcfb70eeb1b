import pytest

from conversations import ToyCounter
from farspan.compaction.budget import Policy
from farspan.compaction.checkpoints import Checkpoints
from farspan.compaction.compactor import compact
from farspan.compaction.history import History
from farspan.compaction.messages import read_messages


@pytest.fixture(scope="session")
def fit():
    def fit(messages, window=2048, *, counter=None, checkpoints=None, pins=(), scope=b"", **policy):
        history = History(read_messages(messages), pins)
        cache = checkpoints or Checkpoints(1 << 26)
        return compact(history, Policy(window, **policy), counter or ToyCounter(), cache, scope)

    return fit
