"""The rates that one device really reached, which stand in for the planner's shares of peak."""

import json
import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from farspan.planning.quantities import PlanError
from farspan.planning.records import Record

_Name = Annotated[str, Field(min_length=1, max_length=4096)]
_Rate = Annotated[float, Field(ge=1e-9, le=1e9)]
_Seconds = Annotated[float, Field(ge=0, le=1e6)]


class Rates(Record):
    """The measured rates of one device."""

    linear_tflops: _Rate
    attention_tflops: _Rate
    weights_gbs: _Rate
    cache_gbs: _Rate
    request_seconds: _Seconds = 0
    """Time spent outside the engine's steps, for each request."""
    token_seconds: _Seconds = 0
    """Time spent outside the engine's steps, for each prompt token, cached or not."""


class Calibration(Rates):
    gpu: _Name | None = None
    """Its name in the GPU table. None for a CPU, or a GPU that the table lacks."""
    model: _Name
    dtype: Annotated[str, Field(pattern="^(float32|float16|bfloat16)$")]
    longest: Annotated[int, Field(ge=1, le=10**9)]
    """Tokens in the longest prompt that was measured."""


def read_calibration(file: str | os.PathLike[str]) -> Calibration:
    """From the `results.json` of `farspan bench ttft`, or its folder."""
    path = Path(file, "results.json") if os.path.isdir(file) else Path(file)  # noqa: PTH112
    try:
        results = json.loads(path.read_bytes())
    except OSError as error:
        raise PlanError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise PlanError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(results, dict) or results.get("benchmark") != "ttft":
        raise PlanError(f"{path} is not the results.json of `farspan bench ttft`")
    if not isinstance(values := results.get("calibration"), dict):
        raise PlanError(f"{path} holds no calibration: the report beside it says why")
    try:
        return Calibration(**values)
    except PlanError as error:
        raise PlanError(f"in the calibration of {path}, {error}") from None
