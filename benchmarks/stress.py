"""Fit sparse tables under many models, and try to beat every answer independently.

python benchmarks/stress.py [--tables 10000] [--checked 20] [--seed 0] [part of a name ...]
"""

import argparse
import sys
import time
import warnings

import jax
import numpy as np
from families import FAMILIES
from scipy.optimize import minimize
from scipy.special import xlogy

import jaxmph as mph


def draw(rng, family, n, count):
    """Each table comes from its own random probabilities; each stratum has at least one count."""
    strata = int(np.prod(family.shape[: len(family.strata)]))
    p = rng.dirichlet(np.ones(np.prod(family.shape) // strata), (count, strata))
    return rng.multinomial(max(n // strata, 1), p).reshape(count, *family.shape)


def deviance(y, m):
    return 2 * (xlogy(y, y) - xlogy(y, m) - y + m).reshape(len(y), -1).sum(1)


def competitor(family, rng, starts=12):
    """The least G² that SLSQP finds for a table from several starts."""
    strata = int(np.prod(family.shape[: len(family.strata)]))

    def equations(p):
        totals = p.reshape(strata, -1).sum(1) - 1
        return jax.numpy.concatenate([family.h(p.reshape(family.shape)).ravel(), totals])

    value, slope = jax.jit(equations), jax.jit(jax.jacfwd(equations))
    constraint = {
        "type": "eq",
        "fun": lambda p: np.array(value(p)),
        "jac": lambda p: np.array(slope(p)),
    }

    def least(table):
        y, best = table.ravel(), np.inf
        for _ in range(starts):
            start = ((y + 0.5) * rng.lognormal(0, 1.5, y.size)).reshape(strata, -1)
            p = minimize(
                lambda p: (-y @ np.log(p) / y.sum(), -y / p / y.sum()),
                (start / start.sum(1, keepdims=True)).ravel(),
                jac=True,
                method="SLSQP",
                bounds=[(1e-9, 1)] * y.size,
                constraints=constraint,
                options={"maxiter": 200, "ftol": 1e-12},
            ).x
            if abs(constraint["fun"](p)).max() < 1e-9:
                m = p.reshape(strata, -1) * y.reshape(strata, -1).sum(1, keepdims=True)
                best = min(best, deviance(y[None], m.reshape(1, -1))[0])
        return best

    return least


def run(name, family, arguments):
    rng, model = np.random.default_rng(arguments.seed), family.model()
    least = competitor(family, rng)
    model.fit_many(draw(rng, family, 5, 500))
    tally = np.zeros(4, int)
    for n in (5, 20, 100):
        tables = draw(rng, family, n, arguments.tables)
        start = time.process_time()
        fits = model.fit_many(tables)
        seconds = time.process_time() - start
        if family.exact:
            rivals = deviance(tables, family.exact(tables))
        else:
            rivals = np.array([least(table) for table in tables[: arguments.checked]])
        beaten = np.flatnonzero(fits.g2[: len(rivals)] > rivals + 1e-6 * (1 + rivals))
        # A low G² proves nothing unless the table is in the model.
        residuals = np.array(jax.vmap(family.h)(fits.p)).reshape(len(tables), -1)
        if family.logs_of_margins:  # at an empty margin these are only rounding noise
            residuals[~(fits.p.any(1) & fits.p.any(2)).all(1)] = 0
        suspicious = np.flatnonzero((np.isfinite(residuals) & (abs(residuals) > 1e-6)).any(1))
        unsolved = np.flatnonzero(~fits.converged)
        print(
            f"{name:24} n={n:<4} {seconds / len(tables) * 1e6:7.1f} us  unsolved {len(unsolved)}  "
            f"beaten {len(beaten)} of {len(rivals)}  several maxima "
            f"{fits.several_maxima.mean():.1%}",
            flush=True,
        )
        for i in unsolved[:2]:
            print("   ", mph.Status(fits.status[i]).name, tables[i].tolist())
        for i in beaten[:2]:
            print("   ", fits.g2[i], "against", rivals[i], tables[i].tolist())
        for i in suspicious[:2]:
            print("    outside the model:", residuals[i], tables[i].tolist())
        tally += [len(tables), len(unsolved), len(rivals), len(beaten) + len(suspicious)]
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--tables", type=int, default=10_000)
    parser.add_argument("--checked", type=int, default=20, help="tables given to SciPy, for each n")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = [name for name in FAMILIES if any(part in name for part in arguments.names)]
    tables, unsolved, checked, wrong = sum(run(name, FAMILIES[name], arguments) for name in chosen)
    print(f"{tables} tables, {unsolved} unsolved; {checked} checked, {wrong} disagreements")
    return int(wrong > 0 or unsolved > tables / 10_000)


if __name__ == "__main__":
    sys.exit(main())
