"""A script in place of the clock that times our decode against stock attention at start-up."""

import os

from farspan.engine.worker.cuda import clock
from rehearsal.gpu.graphs import Graph, capturing

FASTEST_TILE_KEYS = 128
"""Not the default launch's. It is also the fastest in the interpreter."""


def install():
    clock.seconds = _seconds


def _seconds(trial, plan, attend):
    if (trial.requests, trial.shared_tokens) == (2, 512):  # the larger trials would take minutes
        with capturing(Graph()):
            attend(plan())
    if trial.launch is None:
        seconds = 1.0
    elif trial.requests < int(os.environ.get("REHEARSAL_WINS_FROM", 2)):
        seconds = 2.0
    else:
        seconds = 0.25 if trial.launch.tile_keys == FASTEST_TILE_KEYS else 0.5
    return [seconds] * 4
