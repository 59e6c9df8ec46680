"""What `check` reports."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ssc_geometry.errors import CheckError

ROUNDING = 1e-4  # Of the largest value. float32 sums stay well inside this.
Status = Literal["ok", "note", "handled", "failed"]


@dataclass(frozen=True)
class Finding:
    """`handled` is a fault that the audit works around; `failed` is one that stops it."""

    name: str
    status: Status
    detail: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.status}): {self.detail} {self.advice}".rstrip()


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    batches_safely: bool = False

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "failed"]

    def demand_pass(self) -> None:
        if self.failures:
            raise CheckError(f"The model failed its check. {Verdict(self.failures)}")

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


def gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each row's largest difference, as a share of the largest value. NaN counts as infinite."""
    scale = max(float(np.abs(a).max()), float(np.abs(b).max()), 1e-30)
    return np.nan_to_num(np.abs(a - b).reshape(len(a), -1).max(1) / scale, nan=np.inf)
