import pytest

from conversations import ToyCounter
from farspan.compaction.budget import Policy
from farspan.compaction.cache import Cache
from farspan.compaction.compactor import Compactor
from farspan.compaction.history import History, Marks
from farspan.compaction.messages import read_messages
from farspan.compaction.token_counts import TokenCounts


@pytest.fixture(scope="session")
def compactor():
    def compactor(
        messages,
        window=2048,
        *,
        counter=None,
        checkpoints=None,
        scope=b"",
        resumed=None,
        scorers=None,
        **options,
    ):
        marks = {key: options.pop(key) for key in Marks.__annotations__ if key in options}
        history = History(read_messages(messages), Marks(**marks), resumed)
        counts, cache = TokenCounts(counter or ToyCounter(), scorers), checkpoints or Cache(1 << 26)
        return Compactor(history, Policy(window, **options), counts, cache, lambda: scope)

    return compactor


@pytest.fixture(scope="session")
def fit(compactor):
    return lambda *arguments, **options: compactor(*arguments, **options).fit()
