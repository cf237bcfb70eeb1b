"""The planner's view of the server that is measured."""

import ipaddress
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from farspan.planning import Calibration, Options, PlanError, gpu_table, read_calibration
from farspan.planning.gpus import find_gpu
from farspan.planning.memory.deployment import Deployment
from farspan.planning.models.sources import open_checkpoint
from farspan.planning.planner import check_calibration, chosen_gpu, shape_of
from farspan.planning.speed.rates import Measured, calibrate
from farspan.planning.speed.timing import Timing, timing_of
from farspan_bench.client.endpoint import Endpoint, optional
from farspan_bench.harness import machine


@dataclass(frozen=True)
class Planner:
    model: str
    deployment: Deployment | None
    note: str
    """What is planned, or why nothing is."""

    @classmethod
    def of(cls, endpoint: Endpoint, told: Mapping[str, Any], calibration: Path | None) -> Self:
        """Given options override detected ones. A PlanError is raised only if some were given."""
        given = {name: value for name, value in told.items() if value is not None}
        if calibration:
            given["calibration"] = read_calibration(calibration)
        options = Options(**_found(endpoint, bool(given.get("gpu"))) | given, kv_pool_gib=1)
        gpu = chosen_gpu(options, gpu_table()) if options.gpu or options.calibration else None
        try:
            shape = shape_of(open_checkpoint(endpoint.source), options)
            deployment = Deployment(shape, gpu, options)
            check_calibration(deployment)
        except PlanError as error:
            if given:
                raise
            return cls(endpoint.source, None, f"There is no plan: {error}.")
        device = f"{deployment.gpus} × {gpu.name}" if gpu else "a device outside its GPU table"
        note = f"The planner assumes {deployment.dtype} on {device}."
        if calibration:
            note += f" Its rates are from {calibration}."
        elif not gpu:
            note += " It predicts nothing there without --gpu or --calibration."
        return cls(endpoint.source, deployment, note)

    def predicted(self) -> Timing | None:
        return timing_of(self.deployment) if self.deployment else None

    def calibrated(self, points: Sequence[Measured]) -> tuple[Calibration, Timing]:
        if self.deployment is None:
            raise PlanError("it takes the model's config.json. Name its folder with --tokenizer")
        calibration = calibrate(self.model, self.deployment, points)
        return calibration, Timing(self.deployment, calibration)


def _found(endpoint: Endpoint, has_gpu: bool) -> dict[str, Any]:
    """farspan tells how it runs. Another server is taken to use one of this machine's devices."""
    plan = optional(endpoint.server, "/v1/plan")
    with suppress(LookupError, TypeError):
        hardware, dtype = plan["hardware"], plan["model"]["dtype"]
        known = hardware["gpu"] and find_gpu(hardware["gpu"], gpu_table())
        found = {name: hardware[name] for name in ("tp", "pp", "dcp")}
        return found | {"gpu": known, "dtype": dtype, "kv_dtype": plan["memory"]["kv_dtype"]}
    if has_gpu or not _is_local(endpoint.server.http.base_url.host):
        return {}
    names = machine.gpu_names()
    return {"gpu": find_gpu(names[0], gpu_table())} if names else {"dtype": "float32"}


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
