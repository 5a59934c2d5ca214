"""At large n, every interval must cover and every test must reject at its nominal rate.

python benchmarks/calibration.py [--replicates 4000] [--size 5000] [--seed 0] [part of a name ...]

Each analysis is crossed with fixed, Poisson and mixed totals. The truth is known in closed form,
and the tables are drawn by NumPy, so neither owes anything to the package.
"""

import argparse
import sys
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.stats import binom, chi2, norm

import jaxmph as mph
from jaxmph import links, models, stats

ALPHA = 0.05
LOOK = 3  # a rate this many Monte Carlo errors from nominal is listed
FALSE_ALARM = 0.01  # the chance that a run with nothing wrong fails
PLANS = {"fixed": True, "Poisson": False, "mixed": [0]}
METHODS = [
    *("score", "likelihood", "wald", "diff_x2", "diff_power"),
    *("nested_g2", "nested_x2", "nested_power"),
]
SCORES = np.arange(3.0)

# Rows 0 and 1 have the mean score 1.1, and row 2 has 1.4.
GROUPS = np.array([[0.2, 0.5, 0.3], [0.35, 0.2, 0.45], [0.1, 0.4, 0.5]])
SAME_ROWS = np.outer([1, 1.5, 2], [0.2, 0.3, 0.5])
EXPOSURE = np.array([[1.0, 0, 2], [3, 1, 0.5]])


class Analysis(NamedTuple):
    """``means`` are the expected counts for a size of 1, with the strata on the first axis."""

    means: np.ndarray
    options: dict
    statistic: Any
    truth: Any  # a function of the size
    methods: list = METHODS
    plans: tuple = tuple(PLANS)
    strata: tuple = (0,)
    make: Any = mph.Model


def mean(table):
    return table[:3, :3] @ SCORES / table[:3, :3].sum(1)


def equal_means(table):
    return mean(table)[0] - mean(table)[1]


def gap(table):
    return mean(table)[2] - mean(table)[0]


def centres(control, treated):
    risks = np.stack([treated, control], 1)
    return np.stack([risks, 1 - risks], -1) / 2


def analyses():
    by_mean = {"link": mean, "X": [[1, 0], [1, 0], [1, 1]]}
    padded, last_column = np.pad(GROUPS, (0, 1)), np.arange(16).reshape(4, 4) % 4 == 3
    rare = np.hstack([GROUPS, np.zeros((3, 1))])
    risks = np.array([0.2, 0.3, 0.5])
    layered = {"methods": ["score", "likelihood", "wald", "miettinen_nurminen"], "strata": (0, 1)}
    return {
        "saturated, p": Analysis(GROUPS, {"scale": "p"}, gap, lambda n: 0.3),
        "constraint, no scale": Analysis(GROUPS, {"h": equal_means}, gap, lambda n: 0.3),
        "link, m": Analysis(GROUPS, by_mean | {"scale": "m"}, "beta", lambda n: [1.1, 0.3]),
        "constraint, empty stratum, structural zeros": Analysis(
            padded,
            {"h": equal_means, "scale": "p", "structural_zeros": last_column},
            gap,
            lambda n: 0.3,
        ),
        "saturated, m, empty stratum": Analysis(
            np.pad(GROUPS, [(0, 1), (0, 0)]), {"scale": "m"}, lambda m: m[1, 2], lambda n: 0.45 * n
        ),
        "constraint, sampling zeros": Analysis(
            rare, {"h": equal_means, "scale": "p"}, gap, lambda n: 0.3
        ),
        "loglinear, no scale": Analysis(
            SAME_ROWS,
            {},
            "beta",
            lambda n: np.log([0.2 * n, 1.5, 2, 1.5, 2.5]),
            plans=("Poisson", "mixed"),
            make=models.independence,
        ),
        "rates with no exposure in a cell": Analysis(
            EXPOSURE * [[1], [2]],
            {
                "link": lambda m: jnp.log(m / EXPOSURE),
                "X": np.repeat(np.tri(2), 3, 0),
                "structural_zeros": EXPOSURE == 0,
            },
            "beta",
            lambda n: np.log([n, 2]),
            plans=("Poisson",),
        ),
        "logits by formula": Analysis(
            SAME_ROWS,
            {"link": links.logits("global"), "X": "cut - 1"},
            "beta",
            lambda n: np.log([0.25, 1]),
            METHODS[:3],
        ),
        "kinked statistic": Analysis(
            GROUPS, {"scale": "p"}, lambda p: abs(p[0] - p[1]).max(), lambda n: 0.3, METHODS[:3]
        ),
        "common odds ratio": Analysis(
            centres(risks, 2 * risks / (1 + risks)),
            {},
            "beta",
            lambda n: np.log([2]),
            make=models.common_odds_ratio,
            **layered,
        ),
        "common risk difference": Analysis(
            centres(risks, risks + 0.1),
            {},
            "beta",
            lambda n: [0.1],
            make=models.common_risk_difference,
            **layered,
        ),
        "risk ratio": Analysis(
            np.array([[0.3, 0.7], [0.2, 0.8]]),
            {},
            stats.risk_ratio,
            lambda n: 1.5,
            [*METHODS, "miettinen_nurminen"],
        ),
    }


def draw(rng, means, strata, fixed, count):
    """``fixed`` is True, False or the numbers of the strata whose totals are fixed."""
    rows = means.reshape(np.prod(means.shape[: len(strata)]), -1)
    tables = rng.poisson(rows, (count, *rows.shape))
    for k, row in enumerate(rows):
        if row.any() and (fixed is True or k in (fixed or ())):
            tables[:, k] = rng.multinomial(round(row.sum()), row / row.sum(), count)
    return tables.reshape(count, *means.shape)


def batch_errors(analysis, model, tables, size):
    """For each figure, whether each table erred."""
    truth = np.array(analysis.truth(size))
    fits = model.fit_many(tables)
    if fits.df[0]:
        yield "G² test", fits.p_value <= ALPHA
        for name, statistic in {"X²": fits.x2, "Wald": fits.wald}.items():
            yield f"{name} test", ~(chi2.sf(statistic, fits.effective_df) > ALPHA)
    for method in analysis.methods:
        found = model.interval_many(analysis.statistic, tables, method=method)
        missed = ~((found.lower <= truth) & (truth <= found.upper))
        rejected = ~(
            model.test_many(analysis.statistic, tables, truth, method=method).p_value > ALPHA
        )
        for name, errors in {"interval": missed, "test": rejected}.items():
            for component, column in enumerate(errors.reshape(len(tables), -1).T):
                yield f"{method} {name} {component}", column


def comparison_errors(plan, tables, size):
    """A smaller model on counts within a larger one on probabilities."""

    def known_too(m):
        return jnp.stack([equal_means(m), m[2, 0] - 0.1 * size])

    smaller = mph.Model(known_too, plan=plan, scale="m")
    larger = mph.Model(equal_means, plan=plan, scale="p")
    found = [smaller.compare(larger, table) for table in tables]
    for name in ("p_value", "p_value_score", "p_value_wald"):
        yield name, np.array([not getattr(each, name) > ALPHA for each in found])


def chi_bar_errors(plan, tables, size):
    """Every inequality holds with equality, the last of them on every table."""
    model = mph.Model(inequality=lambda p: jnp.cumsum(p[0] - p[1]), plan=plan, scale="p")
    found = [model.chi_bar(table, key=i, draws=1000) for i, table in enumerate(tables)]
    for name in ("p_value_a", "p_value_b"):
        yield name, np.array([not getattr(each, name) > ALPHA for each in found])


def bootstrap_errors(plan, tables, size):
    model, errors = mph.Model(equal_means, plan=plan, scale="p"), {}
    for key, table in enumerate(tables):
        drawn = model.bootstrap(table, gap, replicates=399, key=key)
        errors.setdefault("p_value", []).append(not drawn.p_value > ALPHA)
        for method in ("percentile", "basic", "bca", "studentised"):
            found = drawn.interval(method)
            errors.setdefault(method, []).append(not found.lower <= 0.3 <= found.upper)
    return ((name, np.array(flags)) for name, flags in errors.items())


def combinations(arguments):
    """The name of each, and a function that gives its errors."""
    size, count = arguments.size, arguments.replicates
    for name, analysis in analyses().items():
        for plan_name in analysis.plans:

            def errors(rng):
                fixed = PLANS[plan_name]
                plan = mph.Plan.by(*analysis.strata, fixed=fixed)
                tables = draw(rng, size * analysis.means, analysis.strata, fixed, count)
                model = analysis.make(plan=plan, **analysis.options)
                return batch_errors(analysis, model, tables, size)

            yield f"{name}; {plan_name}", errors
    one_by_one = {
        "compare": (comparison_errors, GROUPS),
        "chi_bar": (chi_bar_errors, SAME_ROWS),
        "bootstrap": (bootstrap_errors, GROUPS),
    }
    for name, (job, means) in one_by_one.items():
        for plan_name, fixed in PLANS.items():

            def errors(rng):
                tables = draw(rng, size * means, (0,), fixed, count // 4)
                return job(mph.Plan.by(0, fixed=fixed), tables, size)

            yield f"{name}; {plan_name}", errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--replicates", type=int, default=4000)
    parser.add_argument("--size", type=int, default=5000, help="of a stratum")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chances, done = [], 0
    for number, (name, errors) in enumerate(combinations(arguments)):
        if not any(part in name for part in arguments.names):
            continue
        figures = dict(errors(np.random.default_rng([arguments.seed, number])))
        rates = [flags.mean() for flags in figures.values()]
        print(
            f"{name:55} {len(rates):3} rates from {min(rates):.4f} to {max(rates):.4f}", flush=True
        )
        for figure, flags in figures.items():
            law = binom(len(flags), ALPHA)
            chances.append(2 * min(law.cdf(flags.sum()), law.sf(flags.sum() - 1)))
            if chances[-1] < 2 * norm.sf(LOOK):
                print(f"    look at {figure}: {flags.mean():.4f}, chance {chances[-1]:.2g}")
        done += 1
    misses = sum(chance < FALSE_ALARM / len(chances) for chance in chances)
    print(f"{done} combinations, {len(chances)} rates, {misses} beyond Monte Carlo error")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
