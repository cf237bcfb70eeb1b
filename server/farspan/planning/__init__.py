"""Capacity planning: whether a model fits, for how many users, how fast and at what cost.

>>> plan("Qwen/Qwen3-8B", Options(gpu="h100", context=tokens("32K"))).max_concurrency
"""

from farspan.planning.contents import count_texts, read_texts
from farspan.planning.counting import open_counter
from farspan.planning.gpus import Gpu, gpu_table
from farspan.planning.options import Options
from farspan.planning.planner import plan
from farspan.planning.quantities import PlanError, tokens
from farspan.planning.report.result import Plan
from farspan.planning.speed.calibration import Calibration, read_calibration
from farspan.planning.speed.flops import textbook

__all__ = [
    "Calibration",
    "Gpu",
    "Options",
    "Plan",
    "PlanError",
    "count_texts",
    "gpu_table",
    "open_counter",
    "plan",
    "read_calibration",
    "read_texts",
    "textbook",
    "tokens",
]
