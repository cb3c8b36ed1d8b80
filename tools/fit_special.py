"""Fits the polynomials of the special functions, and records the values that test them.

Run `python tools/fit_special.py && cargo fmt` after changing a fit. Needs mpmath.
"""

import random
from pathlib import Path

import mpmath as mp  # type: ignore[import-untyped]
from fit_polynomials import Fit, Function, Precision, Real, Solved, solve_all, write

FOLDER = Path(__file__).parents[1] / "crates/railgrad-kernels/src/math/special"
POINTS_PER_RANGE = 12


def plain(
    name: str, doc: str, terms: tuple[int, int], ends: tuple[float, float], f: Function
) -> Fit:
    """A polynomial that is close to `f` itself."""
    return Fit(name, doc, terms, ends, f, lambda _: 0, power=0, step=1)


def unmapped(f: Function, centre: float) -> Function:
    """`f(x)` as a function of `t = (x - centre) / (x + centre)`."""
    return lambda t: f(centre * (1 + t) / (1 - t))


def erfcx(x: Real) -> Real:
    """The scaled complement of the error function."""
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 100 else mp.erfc(x) * mp.exp(x * x)


def erfinv_ratio(w: Real) -> Real:
    """`erfinv(x) / x`, where `w = -ln(1 - x²)`."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def bessel(order: int) -> list[Fit]:
    """A modified Bessel function of the first kind, on both sides of its seam."""
    name = f"I{order}"
    return [
        plain(
            f"{name}_NEAR",
            f"`i{order}(x) = {'x ' * order}P(x²)` for `|x| <= 12`, for `f64` alone.",
            (0, 18),
            (0, 144),
            lambda z: mp.besseli(order, mp.sqrt(z)) / mp.sqrt(z) ** order,
        ),
        plain(
            f"{name}_FAR",
            f"`i{order}(x) = exp(x) P(1 / x) / √x` for `x >= 12`, for `f64` alone.",
            (0, 17),
            (0, 1 / 12),
            lambda u: mp.besseli(order, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u),
        ),
    ]


def fits(precision: Precision) -> list[Solved]:
    """All polynomials of the special functions."""
    root = mp.findroot(mp.digamma, 1.46)
    middle = "for `x` from 1 to 8, where `t = (x - 3) / (x + 3)`."
    table = [
        plain(
            "LGAMMA",
            f"`lgamma(x) = (x - 1) (x - 2) P(t)` {middle}",
            (12, 26),
            (-0.5, 0.4546),
            unmapped(lambda x: mp.loggamma(x) / (x - 1) / (x - 2), 3),
        ),
        plain(
            "DIGAMMA",
            f"`digamma(x) = (x - root) P(t)` {middle}",
            (13, 29),
            (-0.5, 0.4546),
            unmapped(lambda x: mp.digamma(x) / (x - root), 3),
        ),
        plain(
            "ERFCX",
            "`erfcx(x) = P(t) / (x + 1 / 2)` for `x >= 0`, where `t = (x - 3) / (x + 3)`.",
            (11, 25),
            (-1, 1),
            unmapped(lambda x: erfcx(x) * (x + 0.5), 3),
        ),
        plain(
            "ERFINV",
            "`erfinv(x) = x P(w - 2.5)` for `w = -ln(1 - x²)` up to 5.",
            (10, 23),
            (-2.5, 2.5),
            lambda w: erfinv_ratio(w + 2.5),
        ),
        *bessel(0),
        *bessel(1),
    ]
    return solve_all(table, precision)


def ndtri(p: Real) -> Real:
    """The inverse of the normal distribution function, also for the least `p`."""
    if p > 1e-9:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(p)))


def polygamma(n: int) -> Function:
    """The derivative of order `n + 1` of `lgamma`."""
    if n < 0:
        return lambda x: mp.loggamma(x).real
    return lambda x: mp.psi(n, x)


def record(points: int) -> None:
    """Writes lines of a name, an argument, the value, and the size that errors are relative to."""
    mp.mp.dps = 60
    rng = random.Random(1)
    single = Precision(24, "f", 9)

    def even(low: float, high: float) -> list[float]:
        return [single.round(rng.uniform(low, high)) for _ in range(points)]

    def spread(low: float, high: float) -> list[float]:
        return [single.round(10**x) for x in even(low, high)]

    positive = even(0, 3) + even(3, 14) + spread(-8, 8)
    gammas = positive + even(-30, 0)
    unit = even(0, 1) + [single.round(1 - x) for x in spread(-7, -1)] + spread(-37, -1)
    signed = even(-3, 3) + even(-9, 9) + even(-26, 26)
    bessels = even(-12, 12) + even(12, 80) + spread(-8, 2.8)
    table: dict[str, tuple[Function, list[float]]] = {
        "lgamma": (polygamma(-1), gammas),
        "digamma": (polygamma(0), [*gammas, 1.4616321449683622]),
        "trigamma": (polygamma(1), gammas),
        "polygamma2": (polygamma(2), gammas),
        "polygamma9": (polygamma(9), gammas),
        "polygamma200": (polygamma(200), even(10, 900)),
        "erfc": (mp.erfc, signed),
        "erfcx": (erfcx, [*signed, *spread(1, 37), 30]),
        "excess": (lambda x: 1 / (mp.sqrt(mp.pi) * erfcx(x)) - x, signed + spread(1, 12)),
        "erfinv": (mp.erfinv, unit),
        "ndtri": (ndtri, [*unit, 1e-300, 5e-324]),
        "log_ndtr": (
            lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
            [*signed, -40, -1e9],
        ),
        "logit": (lambda x: mp.log(x / (1 - x)), unit),
        "entr": (lambda x: -x * mp.log(x), positive),
        "sinc": (mp.sincpi, signed + spread(-8, 6)),
        "i0": (lambda x: mp.besseli(0, x), bessels),
        "i1": (lambda x: mp.besseli(1, x), bessels),
        "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [*bessels, 1e30]),
        "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [*bessels, 1e30]),
    }
    lines = []
    for name, (f, arguments) in table.items():
        for x in map(mp.mpf, arguments):
            value = f(x)
            size = abs(value)
            if "gamma" in name and x < 0:
                size = max(size, abs(f(1 - x)), abs(f(x - mp.floor(x))), 1)
            lines.append(f"{name} {float(x)!r} {float(value)!r} {float(size):.3g}\n")
    (FOLDER / "values.txt").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    write(FOLDER / "coefficients.rs", "fit_special.py", fits)
    record(POINTS_PER_RANGE)
