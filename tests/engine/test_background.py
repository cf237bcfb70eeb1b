"""The queue of farspan's own work."""

import queue
import threading
from collections import Counter

import pytest

from farspan.engine.frontend import background
from farspan.engine.frontend.background import Job, Jobs


class Harness:
    """Each job runs until the test ends it."""

    def __init__(self, at_once):
        self.jobs, self.lost, self.open = Jobs("summary", at_once, self), Counter(), 0
        self._started, self._ends = queue.Queue(), {}

    def background_jobs(self, change):
        self.open += change

    def background_lost(self, kind, cause):
        self.lost[cause] += 1

    def submit(self, name, *earlier):
        """A name's first letter is its tenant."""

        def run():
            self._started.put(name)
            end.wait()

        end = self._ends[name] = threading.Event()
        self.jobs.submit(Job(name[0], name, frozenset([name, *earlier]), 1, run))

    def next(self, ending=None):
        if ending:
            self._ends[ending].set()
        return self._started.get(timeout=30)


def test_a_tenant_with_many_conversations_does_not_starve_another():
    work = Harness(at_once=2)
    for name in ("a1", "a2", "a3", "a4", "a5", "b1", "b2"):
        work.submit(name)
    assert {work.next(), work.next()} == {"a1", "a2"}
    assert [work.next(name) for name in ("a1", "a2", "b1", "b2")] == ["b1", "a3", "b2", "a4"]


def test_a_conversation_keeps_its_place_with_its_newest_turn_and_its_twin_has_its_own():
    work = Harness(at_once=1)
    work.submit("a0")
    work.submit("a1", "opening")
    work.submit("a-twin", "opening")
    work.submit("a2", "opening", "a1")
    work.submit("a1", "opening")
    assert [work.next(), work.next("a0"), work.next("a2")] == ["a0", "a2", "a-twin"]
    assert work.open == 1


def test_one_conversation_never_runs_two_at_once():
    work = Harness(at_once=3)
    work.submit("a1")
    work.submit("a2", "a1")
    work.submit("b1")
    assert {work.next(), work.next()} == {"a1", "b1"} and work.next("a1") == "a2"


@pytest.mark.parametrize("limit", ["_MOST_QUEUED", "_MOST_QUEUED_CHARS"])
def test_a_full_queue_drops_from_the_tenant_with_most_and_counts_it(monkeypatch, limit):
    monkeypatch.setattr(background, limit, 3)
    work = Harness(at_once=1)
    for name in ("a0", "a1", "a2", "a3", "b1"):
        work.submit(name)
    assert work.lost == {"dropped": 1}
    assert {work.next(), *map(work.next, ["a0", "a1", "b1"])} == {"a0", "a1", "a2", "b1"}
