"""Fits the polynomials of the elementary functions and writes them out as Rust.

Run `python tools/fit_polynomials.py && cargo fmt` after changing a fit. Needs mpmath.
Prints the relative error of each fit in exact arithmetic; below 1 is as good as rounding.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp  # type: ignore[import-untyped]

Real: TypeAlias = Any
Function: TypeAlias = Callable[[Real], Real]

OUTPUT = Path(__file__).parents[1] / "crates/railgrad-kernels/src/math/coefficients.rs"
NODES = 120
REWEIGHTINGS = 6


@dataclass
class Precision:
    """A float type."""

    bits: int
    code: str
    digits: int

    def either(self, single: Real, double: Real) -> Real:
        """The choice for this type."""
        return single if self.code == "f" else double

    def round(self, x: Real) -> float:
        """The nearest value of this type."""
        return float(struct.unpack(self.code, struct.pack(self.code, float(x)))[0])


def nodes(low: float, high: float) -> list[Real]:
    """Chebyshev nodes, which crowd towards the ends as the errors of a fit do."""
    return [low + (high - low) * mp.sinpi((i + 0.5) / NODES / 2) ** 2 for i in range(NODES)]


@dataclass
class System:
    """Asks for the terms that bring each `row . terms` close to its target."""

    rows: list[list[Real]]
    targets: list[Real]

    def errors(self, terms: list[Real]) -> list[Real]:
        """What is left of each target; missing terms count as zero."""
        return [target - mp.fdot(row, terms) for row, target in zip(self.rows, self.targets)]

    def minimax(self, precision: Precision | None) -> list[Real]:
        """Least squares, reweighted towards the least maximum error (Lawson's method)."""
        columns = list(zip(*self.rows))
        weights = [mp.mpf(1)] * NODES
        for _ in range(REWEIGHTINGS):
            weighted = [[w * x for w, x in zip(weights, column)] for column in columns]
            left = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
            right = mp.matrix([mp.fdot(a, self.targets) for a in weighted])
            terms = list(mp.lu_solve(left, right))
            weights = [w * abs(error) for w, error in zip(weights, self.errors(terms))]
        if precision:
            # Rounding one term at a time lets the later ones make up for it.
            for i in range(len(terms)):
                terms[i] = precision.round(mp.lu_solve(left[i:, i:], right[i:, 0])[0])
                right -= left[:, i] * terms[i]
            error = mp.ldexp(max(map(abs, self.errors(terms))), precision.bits)
            print(f"{len(terms)} terms: {float(error):.2g} * 2^-{precision.bits}")
        return terms


@dataclass
class Fit:
    """A polynomial P for which `head(x) + x^power * P(x^step)` is close to `exact(x)`."""

    name: str
    doc: str
    terms: tuple[int, int]
    ends: tuple[float, float]
    exact: Function
    head: Function = lambda x: x
    power: int = 3
    step: int = 2
    # What the error is relative to, if not to the exact value.
    unit: Function | None = None

    def solve(self, precision: Precision) -> list[float]:
        """The coefficients of P."""
        powers = [self.power + self.step * k for k in range(precision.either(*self.terms))]
        points = [(x, (self.unit or self.exact)(x)) for x in nodes(*self.ends)]
        rows = [[x**power / unit for power in powers] for x, unit in points]
        targets = [(self.exact(x) - self.head(x)) / unit for x, unit in points]
        return System(rows, targets).minimax(precision) if powers else []


def odd(name: str, terms: tuple[int, int], end: float) -> Fit:
    """An odd function with a slope of 1 at 0."""
    doc = f"`{name}(x) = x + x³ P(x²)` for `|x| <= {end}`."
    return Fit(name.upper(), doc, terms, (0, end), getattr(mp, name))


def fits(precision: Precision) -> list[Fit]:
    """The table of polynomials."""
    exp = "`exp(x) = 1 + x + x² P(x)` for `|x| <= ln(2) / 2`."
    ln = "`ln(1 + x) = x + x² P(x)` for `1 + x` between `√½` and `√2`."
    atanh = "`atanh(x) = x + x³ / 3 + x⁵ P(x²)` for `|x| <= 3 - √8`, with 12 bits to spare."
    cos = "`cos(x) = 1 + x² P(x²)` for `|x| <= 0.786`."
    erf = "`erf(x) = x + x P(x²)` for `|x| <= 1`."
    exp2 = "`2^x = 1 + x P(x)` for `|x| <= 1 / 2`, for `f32` alone."
    return [
        Fit("EXP", exp, (5, 10), (-0.3467, 0.3467), mp.expm1, power=2, step=1),
        Fit("LN", ln, (8, 19), (-0.2929, 0.4143), mp.log1p, power=2, step=1),
        Fit("ATANH", atanh, (3, 7), (0, 0.1716), mp.atanh, lambda x: x + x**3 / 3, power=5),
        odd("tanh", (5, 12), 0.694),
        odd("sinh", (3, 7), 1),
        odd("sin", (3, 6), 0.786),
        odd("asin", (5, 12), 0.5),
        odd("atan", (8, 20), 1),
        Fit("COS", cos, (4, 7), (0, 0.786), mp.cos, lambda _: 1, power=2),
        Fit("ERF", erf, (7, 12), (0, 1), mp.erf, power=1),
        Fit(
            "LOG2_ERFC",
            "`erf(1 + x) = 1 - 2^P(x)` from 0 to where that rounds to 1: 3, or 5 for `f64`.",
            (7, 18),
            (0, precision.either(3, 5)),
            lambda x: mp.log(mp.erfc(1 + x), 2),
            lambda _: 0,
            power=0,
            step=1,
            unit=lambda x: 1 / (mp.erfc(1 + x) * mp.ln2 + mp.ldexp(100, -precision.bits)),
        ),
        Fit("EXP2", exp2, (5, 0), (-0.5, 0.5), lambda x: 2**x, lambda _: 1, power=1, step=1),
        Fit(
            "LOG2_TAIL",
            "`normal_cdf(-x) = 2^(x P(x) - 1)` from 0 to 5.5, for `f32` alone.",
            (10, 0),
            (0, 5.5),
            lambda x: mp.log(mp.ncdf(-x), 2),
            lambda _: -1,
            power=1,
            step=1,
            unit=lambda x: 1 + x * x,
        ),
    ]


def normal_tail(precision: Precision) -> tuple[list[float], list[float]]:
    """P and Q for which `P(x) / Q(x)` is close to `normal_cdf(-x) exp(x² / 2)`, and exact at 0."""
    degree, end = precision.either((4, 14.5), (10, 38.64))
    xs = [(x * x, mp.ncdf(-x * x) * mp.exp(x**4 / 2)) for x in nodes(0, end**0.5)]
    above, below = [0.5], [1.0]
    # `P - exact * Q` is linear in the terms, and dividing by the last Q makes it the true error.
    for rounding in (None, None, precision):
        rows, targets = [], []
        for x, exact in xs:
            unit = exact * mp.polyval(below[::-1], x)
            pairs = [[-exact * x**k / unit, x**k / unit] for k in range(1, degree + 2)]
            rows.append([entry for pair in pairs for entry in pair][:-1])
            targets.append((exact - 0.5) / unit)
        terms = System(rows, targets).minimax(rounding)
        above, below = [0.5, *terms[1::2]], [1.0, *terms[::2]]
    return above, below


Solved: TypeAlias = tuple[str, str, list[float]]


def solve_all(table: list[Fit], precision: Precision) -> list[Solved]:
    """The name, the doc and the coefficients of each fit."""
    solved = []
    for fit in table:
        print(fit.name, end=", ")
        solved.append((fit.name, fit.doc, fit.solve(precision)))
    return solved


def elementary(precision: Precision) -> list[Solved]:
    """All polynomials of the elementary functions."""
    solved = solve_all(fits(precision), precision)
    print("TAIL", end=", ")
    above, below = normal_tail(precision)
    doc = "`normal_cdf(-x) = exp(-x² / 2) P(x) / Q(x)` from 0 to where that rounds to 0."
    return [*solved, ("TAIL_NUMERATOR", doc, above), ("TAIL_DENOMINATOR", "That `Q`.", below)]


def write(output: Path, tool: str, solve: Callable[[Precision], list[Solved]]) -> None:
    """Writes a Rust file of what `solve` gives for each precision."""
    mp.mp.dps = 120
    table: dict[tuple[str, str], list[list[float]]] = {}
    for precision in (Precision(24, "f", 9), Precision(53, "d", 17)):
        for name, doc, terms in solve(precision):
            short = [float(f"{term:.{precision.digits}g}") for term in terms]
            table.setdefault((name, doc), []).append(short)
    lines = [
        f"//! The polynomials, as written by `tools/{tool}`. Change that, not this.\n",
        "use crate::math::parts::Polynomial;",
    ]
    for (name, doc), (single, double) in table.items():
        value = f"Polynomial {{ single: &{single}, double: &{double} }}"
        lines += [f"\n/// {doc}", f"pub const {name}: Polynomial = {value};"]
    output.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write(OUTPUT, "fit_polynomials.py", elementary)
