"""Makes a plan, for the command, the HTTP routes and the Python API."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from farspan.planning.contents import Counted, in_window
from farspan.planning.gpus import DEFAULT_GPU, Gpu, gpu_table, require_gpu
from farspan.planning.memory.deployment import Deployment
from farspan.planning.models.reader import bare_shape, read_shape
from farspan.planning.models.shape import Shape
from farspan.planning.models.sources import Checkpoint, open_checkpoint
from farspan.planning.options import Options
from farspan.planning.quantities import PlanError
from farspan.planning.report import figures, result
from farspan.planning.report.advice import advise
from farspan.planning.report.command import serve_command
from farspan.planning.report.notes import caveats, verdict
from farspan.planning.report.remedies import MOST_GPUS, find_remedies
from farspan.planning.speed.cost import workload_cost
from farspan.planning.speed.flops import prefill_flops
from farspan.planning.speed.timing import Timing, timing_of

_BARE = "layers", "kv_heads", "head_size", "heads", "parameters"
_WORKLOAD = (
    "requests",
    "input_tokens",
    "cached_share",
    "input_price",
    "cached_price",
    "output_price",
)
_CORPUS = "updates_per_day", "latency_limit", "multi_hop", "daily_budget"
_DEFAULT_CONTEXT = 2**17


def plan(
    model: str | os.PathLike[str] | Mapping[str, Any] | Checkpoint | None,
    options: Options | None = None,
    *,
    files: Counted | None = None,
    gpus: Sequence[Gpu] | None = None,
) -> result.Plan:
    """`model` is a hub id, a folder, a config file or a config; or None, for bare numbers."""
    options, table = options or Options(), gpus or gpu_table()
    gpu = chosen_gpu(options, table)
    if gpu is None and not options.kv_pool_gib:
        raise PlanError(
            "the calibration's device is not in the GPU table, so its memory is unknown: "
            "give --kv-pool-gib, or --url"
        )
    if isinstance(model, Mapping):
        model = Checkpoint("config", model)
    elif model is not None and not isinstance(model, Checkpoint):
        model = open_checkpoint(model)
    deployment = Deployment(shape_of(model, options), gpu, options)
    return describe(
        model, deployment, files, table, "given" if options.kv_pool_gib else "estimated"
    )


def chosen_gpu(options: Options, table: Sequence[Gpu]) -> Gpu | None:
    gpu = options.gpu or (options.calibration.gpu if options.calibration else DEFAULT_GPU)
    return require_gpu(gpu, table) if isinstance(gpu, str) else gpu


def shape_of(checkpoint: Checkpoint | None, o: Options) -> Shape:
    if checkpoint is None:
        if not (o.layers and o.kv_heads and o.head_size):
            raise PlanError("name a model, or give all of --layers, --kv-heads and --head-size")
        return bare_shape(o.layers, o.kv_heads, o.head_size, o.heads, o.parameters)
    if flag := _first_given(o, _BARE):
        raise PlanError(f"{flag} stands in for a model: give one or the other")
    return read_shape(checkpoint.config, strict=not (o.quantization or o.weights_gib))


def describe(
    checkpoint: Checkpoint | None,
    deployment: Deployment,
    files: Counted | None,
    table: Sequence[Gpu],
    pool_source: str,
) -> result.Plan:
    shape, options, gpu = deployment.shape, deployment.options, deployment.gpu
    context = options.context or shape.window or _DEFAULT_CONTEXT
    if (options.prefix or 0) >= context:
        raise PlanError(f"--prefix {options.prefix:,} must be less than the context of {context:,}")
    prefix = figures.usual_prefix(context) if options.prefix is None else options.prefix
    check_calibration(deployment)
    timing = timing_of(deployment)
    here = figures.point(deployment, timing, context, prefix)
    fits = deployment.fits(context)
    cold, warm = (prefill_flops(shape, context, cached) for cached in (0, deployment.hit(prefix)))
    contents = in_window(files, context) if files else None
    data = options.data_tokens or (contents.tokens if contents else 0)
    _check_asked(options, timing, bool(data))
    costed = _first_given(options, _WORKLOAD) or (options.gpu_price is not None and not data)
    remedies = [] if fits else find_remedies(checkpoint, deployment, context, table)
    notes = list(caveats(checkpoint, deployment, context))
    if not fits and not remedies:
        notes.insert(0, f"No one change would make it fit, with up to {MOST_GPUS} GPUs.")
    return result.Plan(
        fits=fits,
        verdict=verdict(deployment, context, fits),
        context=context,
        users=options.users,
        kv_bytes_per_request=here.kv_bytes_per_request,
        max_concurrency=here.max_concurrency,
        prefill_flops=cold.total if shape.complete else None,
        ttft_seconds=here.speed.cold_seconds if here.speed else None,
        command=serve_command(checkpoint, deployment, context) if fits else None,
        remedies=remedies,
        notes=notes,
        model=figures.model(checkpoint, deployment),
        hardware=result.Hardware(
            gpu.name if gpu else None, deployment.gpus, options.tp, options.pp, options.dcp
        ),
        memory=figures.memory(deployment, pool_source),
        kv_shares=figures.shares(deployment, context),
        capacity=figures.capacity(deployment, here, prefix),
        work=result.Work(cold, warm) if shape.complete else None,
        textbook=here.textbook,
        speed=here.speed,
        cost=workload_cost(timing, options, context) if costed else None,
        advice=advise(timing, options, data) if timing and data else None,
        contents=contents,
        curve=figures.curve(deployment, timing, here),
    )


def check_calibration(deployment: Deployment) -> None:
    """Rates do not carry over to another device, or between its 32-bit and 16-bit units."""
    if (calibration := deployment.options.calibration) is None:
        return
    planned = deployment.gpu.name if deployment.gpu else None
    if planned != calibration.gpu:
        there, here = (n or "a device outside the GPU table" for n in (calibration.gpu, planned))
        raise PlanError(f"the calibration is of {there}, and the plan of {here}: drop one")
    if (deployment.dtype == "float32") != (calibration.dtype == "float32"):
        raise PlanError(
            f"the calibration is in {calibration.dtype}, and the plan in {deployment.dtype}: "
            f"give --dtype {calibration.dtype}"
        )
    if planned is None and deployment.gpus > 1:
        raise PlanError("the calibration knows no link between devices: drop --tp and --pp")


def _check_asked(options: Options, timing: Timing | None, has_data: bool) -> None:
    """Refuse an option that cannot be used, so that none is silently ignored."""
    if not has_data and (flag := _first_given(options, _CORPUS)):
        raise PlanError(f"{flag} is for advice, which needs --data-tokens or --files")
    if options.users > (most := options.max_num_seqs or options.users):
        raise PlanError(f"--users {options.users:,} is over --max-num-seqs {most:,}: raise that")
    prices = options.input_price, options.output_price
    if None in prices and (*prices, options.cached_price) != (None, None, None):
        raise PlanError("prices by the token need both --input-price and --output-price")
    if options.daily_budget is not None and options.gpu_price is None:
        raise PlanError("--daily-budget needs --gpu-price")
    if timing is None and (flag := _first_given(options, ("data_tokens", "gpu_price"))):
        raise PlanError(
            f"{flag} needs speeds: give --gpu, and with bare numbers --heads and --parameters"
        )


def _first_given(options: Options, names: Sequence[str]) -> str | None:
    return next((f"--{name.replace('_', '-')}" for name in names if getattr(options, name)), None)
