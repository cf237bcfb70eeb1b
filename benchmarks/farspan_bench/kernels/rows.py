"""The record of one kernel against one baseline."""

from dataclasses import dataclass, field

from torch import Tensor

from farspan_bench.kernels.baselines import FA3

_SPEEDUPS = {
    ("shared_decode", 1 << 17, 8): 4.0,
    ("shared_decode", 1 << 17, 16): 6.0,
    ("shared_decode", 0, 8): 1 / 1.03,
    ("sparse_prefill", 1 << 17, 1): 4.0,
    ("sparse_prefill", 1 << 20, 1): 6.0,
}
TARGET_DENSITY = 0.1
_MOST_ERROR = 0.02
"""Ten times what rounding to bfloat16 gives."""


@dataclass
class Row:
    kernel: str
    context: int
    """In a decode the shared prefix, which may be 0. In a prefill the chunk's end."""
    requests: int
    baseline: str
    ms: float
    """For one layer, with its share of the step's planning, or with the selection."""
    baseline_ms: float
    error: float | None
    """Against the float64 reference, as a share of the output's norm."""
    baseline_error: float | None
    details: dict[str, float] = field(default_factory=dict)
    speedup: float = field(init=False)
    target: float | None = field(init=False)
    """The least speedup that farspan aims for."""

    def __post_init__(self) -> None:
        self.speedup = self.baseline_ms / self.ms
        aimed = (
            self.baseline == FA3 and self.details.get("planted", TARGET_DENSITY) == TARGET_DENSITY
        )
        self.target = _SPEEDUPS.get((self.kernel, self.context, self.requests)) if aimed else None

    @property
    def is_wrong(self) -> bool:
        """An exact kernel may have twice FA3's error."""
        exact = self.kernel == "shared_decode" and self.baseline == FA3 and self.baseline_error
        return self.error is not None and not self.error <= (2 * exact if exact else _MOST_ERROR)

    @property
    def cells(self) -> dict[str, str]:
        met = (
            self.target
            and f"{self.target:.3g}x: {'met' if self.speedup >= self.target else 'MISSED'}"
        )
        return {
            "kernel": self.kernel,
            "context": f"{self.context:,}",
            "requests": str(self.requests),
            "baseline": self.baseline,
            "ms": f"{self.ms:.4g}",
            "speedup": f"{self.speedup:.2f}x",
            "target": met or "",
            "error": "" if self.error is None else f"{self.error:.1e}{' WRONG' * self.is_wrong}",
            "details": ", ".join(f"{name} {value:.6g}" for name, value in self.details.items()),
        }


def relative_error(output: Tensor, expected: Tensor) -> float:
    return float((output.float() - expected).norm() / expected.norm())
