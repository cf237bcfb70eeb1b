"""A plan as tables of text, which the terminal and the page both show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from farspan.planning.contents import Contents
from farspan.planning.quantities import duration, figure, money, percent, size
from farspan.planning.report.advice import Advice
from farspan.planning.report.result import Plan, Work
from farspan.planning.speed.cost import Cost
from farspan.planning.speed.flops import Scheme

Row = tuple[str, ...]
_LISTED_FILES = 10
_KINDS = {"full": "full", "window": "sliding window", "chunk": "chunked", "state": "recurrent"}


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    """A label, a figure and a remark, unless there are `columns`."""
    columns: Row = ()
    footer: list[str] = field(default_factory=list)


def tables(plan: Plan) -> list[Table]:
    """The tables that the user's options asked for come first."""
    found = (
        _contents(plan.contents, plan.context) if plan.contents else None,
        _advice(plan.advice) if plan.advice else None,
        _cost(plan.cost) if plan.cost else None,
        Table("Capacity and speed", list(_capacity(plan))),
        Table("Memory on each GPU" if plan.hardware.gpu else "Memory", list(_memory(plan))),
        _work(plan.work) if plan.work else None,
        _textbook(plan.textbook),
    )
    return [table for table in found if table]


def summary(plan: Plan) -> str:
    model, hardware = plan.model, plan.hardware
    parts = [
        ", ".join(f"{count} {kind}" for kind, count in model.layers.items()) + " layers",
        model.parameters and f"{figure(model.parameters / 1e9)}B parameters",
        model.parameters and (model.quantization or model.dtype),
        model.window and f"window {model.window:,}",
        hardware.gpus > 1 and f"TP {hardware.tp}, PP {hardware.pp}, DCP {hardware.dcp}",
    ]
    return f"{model.name}: " + "; ".join(str(part) for part in parts if part)


def _capacity(plan: Plan) -> Iterator[Row]:
    capacity, speed = plan.capacity, plan.speed
    low, high = capacity.concurrency_range
    spread = f"{low:,.2f} to {high:,.2f}" if high - low >= 0.01 else ""
    yield "Concurrency", f"{plan.max_concurrency:,.2f}", spread
    yield (
        "with a shared prefix",
        f"{capacity.shared_concurrency:,.2f}",
        f"of {capacity.prefix:,} tokens",
    )
    beyond = capacity.longest_context > (plan.model.window or capacity.longest_context)
    remark = "past the model's window" if beyond else "tokens"
    yield "Longest context", f"{capacity.longest_context:,}", remark
    if speed:
        yield "First token, cold", duration(speed.cold_seconds), ""
        yield (
            "First token, warm",
            duration(speed.warm_seconds),
            f"{capacity.prefix:,} tokens cached",
        )
        yield "Decode, alone", figure(speed.tokens_per_second), "tokens/s"
        if speed.batch > 1:
            each = speed.batch_tokens_per_second
            remark = f"tokens/s each, {figure(each * speed.batch)} in all"
            yield f"Decode, {speed.batch:,} at once", figure(each), remark


def _memory(plan: Plan) -> Iterator[Row]:
    memory = plan.memory
    if memory.total_bytes:
        yield "Total", size(memory.total_bytes), plan.hardware.gpu or ""
    yield "Weights", size(memory.weights_bytes), ""
    if overhead := memory.overhead:
        yield "Overhead", size(overhead.expected), f"{size(overhead.low)} to {size(overhead.high)}"
    yield "KV pool", size(memory.pool_bytes), f"{memory.pool_source}; {memory.blocks:,} blocks"
    yield "KV for one request", size(plan.kv_bytes_per_request), memory.kv_dtype
    for share in plan.kv_shares:
        padding = f"; {share.padding_layers} padding layers" if share.padding_layers else ""
        blocks = f"{share.blocks:,} blocks" + f" of {share.block_tokens:,} tokens" * (
            share.kind != "state"
        )
        yield f"in {share.layers} {_KINDS[share.kind]} layers", size(share.bytes), blocks + padding


def _work(work: Work) -> Table:
    rows: list[Row] = [
        (name, *(f"{count:.3g}" for count in (flops.linear, flops.attention, flops.total)))
        for name, flops in (("cold", work.cold), ("warm", work.warm))
    ]
    return Table("FLOPs of a prefill", rows, ("", "linear layers", "causal attention", "total"))


def _textbook(schemes: list[Scheme]) -> Table:
    rows: list[Row] = [
        (s.name, s.formula, f"{s.operations:.3g}", percent(s.share_of_full)) for s in schemes
    ]
    return Table("Textbook attention cost, for one layer", rows, ("", "", "operations", "share"))


def _cost(cost: Cost) -> Table:
    cached = f" ({cost.cached_tokens:,} cached)" if cost.cached_tokens else ""
    sizes = f"{cost.input_tokens:,} in{cached}, {cost.output_tokens:,} out"
    rows: list[Row] = [("Requests", f"{cost.requests:,}", sizes)]
    if cost.prefill_gpu_hours is None or cost.decode_gpu_hours is None:
        rows.append(("On these GPUs", "-", "a request does not fit, or there is no speed"))
    else:
        rows.append(("Prefill", figure(cost.prefill_gpu_hours), "GPU-hours"))
        rows.append(
            ("Decode", figure(cost.decode_gpu_hours), f"GPU-hours, {cost.running:,} at once")
        )
    for label, dollars in (
        ("On these GPUs, kept busy", cost.on_gpus),
        ("By the token", cost.by_token),
    ):
        if dollars is not None:
            rows.append((label, money(dollars), f"{money(dollars / cost.requests)} a request"))
    if (share := cost.break_even_busy_share) is None:
        return Table("Cost", rows)
    cheaper = f"The GPUs are cheaper if they are busy over {percent(share)} of the time."
    return Table("Cost", rows, footer=[cheaper if share < 1 else "Paying by the token is cheaper."])


def _advice(advice: Advice) -> Table:
    rows: list[Row] = [
        (
            way.name,
            f"{way.data_tokens:,}",
            _or_dash(duration, way.first_token_seconds),
            _or_dash(figure, way.gpu_hours_per_day),
            _or_dash(money, way.dollars_per_day),
        )
        for way in advice.approaches
    ]
    obstacles = [
        f"{way.name.capitalize()} {way.obstacle}." for way in advice.approaches if way.obstacle
    ]
    footer = [advice.reason, *(text for text in obstacles if text not in advice.reason)]
    columns = "", "tokens", "first token", "GPU-hours a day", "cost a day"
    return Table(
        f"Advice for {advice.data_tokens:,} tokens of data: {advice.choice}", rows, columns, footer
    )


def _contents(contents: Contents, window: int) -> Table:
    listed, rest = contents.files[:_LISTED_FILES], contents.files[_LISTED_FILES:]
    counts = [(file.name, file.tokens) for file in listed]
    counts += [(f"{len(rest):,} more", sum(file.tokens for file in rest))] * bool(rest)
    counts += [("Total", contents.tokens)]
    rows: list[Row] = [(name, f"{n:,}", percent(n / window)) for name, n in counts]
    left = contents.tokens_left
    footer = [f"{left:,} tokens are left." if left >= 0 else f"{-left:,} tokens do not fit."]
    footer += [f"Files left out, as they hold no text: {len(contents.skipped):,}."] * bool(
        contents.skipped
    )
    return Table(f"What a window of {window:,} holds", rows, ("", "tokens", "share"), footer)


def _or_dash(show: Callable[[float], str], value: float | None) -> str:
    return "-" if value is None else show(value)
