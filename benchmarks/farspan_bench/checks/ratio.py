"""One measured ratio, and its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    name: str
    unit: str
    measured: float
    baseline: float
    baseline_name: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def value(self) -> float:
        return self.measured / self.baseline

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or self.value)

    def __str__(self) -> str:
        line = (
            f"{self.name}: {self.measured:.4g} {self.unit} against {self.baseline:.4g} "
            f"({self.baseline_name}) = {self.value:.3f}x"
        )
        if self.at_least is None and self.at_most is None:
            return line
        target = f">= {self.at_least}" if self.at_least else f"<= {self.at_most}"
        return f"{line}; target {target}: {'met' if self.met else 'MISSED'}"
