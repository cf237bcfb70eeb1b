import random

import pytest

from conversations import STYLES, SYSTEM, ToyCounter, assistant, conversation, exchange, user
from farspan.compaction.checkpoints import Checkpoint
from farspan.compaction.history import History
from farspan.compaction.overflow import Overflows
from farspan.compaction.token_counts import TokenCounts


class Forgetful(ToyCounter):
    """It drops the reasoning before the last user message, so a longer prompt can be smaller."""

    def prompt(self, messages):
        last = max(at for at, message in enumerate(messages) if message["role"] == "user")
        return super().prompt(
            [{**m, "reasoning": ""} if at < last else m for at, m in enumerate(messages)]
        )


class Tally(ToyCounter):
    rendered = 0

    def prompt(self, messages):
        self.rendered += len(messages)
        return super().prompt(messages)


@pytest.mark.parametrize("counter", [ToyCounter(), Forgetful()], ids=["keeps", "drops reasoning"])
@pytest.mark.parametrize("seed", range(6))
def test_it_finds_the_request_that_counting_every_one_would(counter, seed):
    messages, _ = conversation(seed, STYLES[seed % 3], requests=25, large=False)
    for message in messages:
        if "reasoning" in message:
            message["reasoning"] *= 8
    history, counts, rng = History(messages), TokenCounts(counter), random.Random(seed)
    start = Checkpoint(1, counts.frame(history.head), alternates=False)
    sizes = {end: counter.prompt(messages[:end]) for end in history.stops(1)}
    overflows = Overflows(history, counts)  # what it has learnt must not change an answer
    for size in rng.sample(list(sizes.values()), 12):
        for room in (size - 1, size):
            rooms = {end: room + rng.choice((0, 0, 0, 300)) for end in sizes}
            expected = next((end for end in sizes if sizes[end] > rooms[end]), None)
            assert Overflows(history, counts).first(start, rooms.items()) == expected
            assert overflows.first(start, rooms.items()) == expected


def test_a_replay_of_tiny_turns_renders_each_under_three_times(fit):
    rng, messages = random.Random(0), [SYSTEM]
    for number in range(300):
        messages.append(user(f"Check part {number}."))
        for _ in range(5):
            messages += exchange("ok " * rng.randint(1, 40), path=f"lib/{number}.py")
        messages.append(assistant())
    counter = Tally()
    assert fit([*messages, user("Go on.")], 8192, counter=counter).report.compactions > 10
    assert counter.rendered < 3 * len(messages)
