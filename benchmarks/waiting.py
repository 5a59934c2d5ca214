"""Time whole analyses as a user meets them: a first call in a fresh process, and then a second.

    python benchmarks/waiting.py [WORD ...] [--seed N]

Times are CPU time after the imports of JAX and jaxmph. Where R and its gnm or VGAM are installed,
they fit the same data. Words choose the analyses whose names hold them.
"""

import argparse
import functools
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from timing import agreeing_tables, in_fresh_process, item_records, peak_gib, show

import jaxmph as mph

ROWS, ARMS = mph.Plan.by(0), mph.Plan.by(0, 1)
PEERS = {
    "quasi-symmetry": "gnm(V3 ~ factor(V1), eliminate = factor(paste(pmin(V1, V2), pmax(V1, V2))), "
    "family = poisson, data = d)",
    "common odds ratio": "gnm(cbind(V3, 10 - V3) ~ V2, eliminate = factor(V1), family = binomial, "
    "data = d)",
    "bivariate logit": "vglm(cbind(V1, V2) ~ V3 + V4, binom2.or(zero = NULL), d)",
}

# Each of these gives the analysis, and the data for R if it has a peer.


def square(rng, k, mean=8):
    return agreeing_tables(rng, (k, k), mean * k * k, 1)[0]


def trials(rng, count):
    events = rng.binomial(10, [0.35, 0.2], (count, 2))
    return np.stack([events, 10 - events], -1)


def listed(table):
    return [(*index, count) for index, count in np.ndenumerate(table)]


def odds_ratio_interval(rng):
    return lambda: mph.Model(plan=ROWS).interval(mph.stats.odds_ratio, [[9, 31], [0, 40]]), None


def bootstrap(rng):
    y = square(rng, 4, 5)
    return lambda: mph.models.marginal_homogeneity().bootstrap(y, replicates=2000, key=0), None


def coverage_study(rng):
    model, truth = mph.Model(plan=ROWS), [[0.25, 0.75], [0.1, 0.9]]
    options = {"methods": "score", "replicates": 2000, "key": 0}
    return lambda: model.study(truth, [25, 50, 100], mph.stats.risk_ratio, **options), None


def ordinal_waves(rng):
    table = mph.tabulate(np.column_stack([np.arange(120) % 2, item_records(rng, 4, 120, 3)]))
    link = mph.links.each_margin(mph.links.logits("global"), (0, 1), (0, 2), (0, 3), (0, 4))
    model = mph.Model(link=link, X="cut + axis0 + margin", plan=ROWS, scale="p")
    return lambda: model.fit(table).summary(), None


def quasi_symmetry(rng):
    y = square(rng, 40, 6)
    return lambda: mph.models.quasi_symmetry().fit(y).g2, listed(y)


def common_odds_ratio(layers, rng):
    y, model = trials(rng, layers), mph.models.common_odds_ratio(plan=ARMS)
    return lambda: model.fit(y).se_beta, listed(y[..., 0])


def equal_odds_ratios(rng):
    y = trials(rng, 1000)
    model = mph.Model(
        lambda m: jnp.diff(jnp.log(m[:, 0, 0] * m[:, 1, 1] / m[:, 0, 1] / m[:, 1, 0]))
    )
    return lambda: model.fit(y).g2, None


def bivariate_logit(subjects, rng):
    def link(p):
        odds = [p[:, 1].sum(1) / p[:, 0].sum(1), p[..., 1].sum(1) / p[..., 0].sum(1)]
        return jnp.log(jnp.stack([*odds, p[:, 0, 0] * p[:, 1, 1] / p[:, 0, 1] / p[:, 1, 0]], 1))

    x = rng.normal(size=(subjects, 2))
    answers = rng.normal(size=(subjects, 1)) + rng.logistic(size=(subjects, 2)) + x / 2 > 0
    y = np.eye(4)[answers @ [2, 1]].reshape(-1, 2, 2)
    X = np.kron(np.column_stack([np.ones(subjects), x]), np.eye(3))
    model = mph.Model(link=link, X=X, plan=ROWS, scale="p")
    return lambda: model.fit(y).se_beta, np.column_stack([answers, x])


def many_items(rng):
    table = mph.tabulate(item_records(rng, 20, 400))
    return lambda: mph.models.marginal_homogeneity(margins=range(20)).fit(table).g2, None


def largest_share(rng):
    return lambda: mph.Model(scale="p").interval(jnp.max, [21, 26, 28, 25]), None


def summary_of(name, k, rng):
    """A ready-made model on a table with k levels, alleles or strata, or 2k layers."""
    options, y = {}, square(rng, k)
    if name.startswith("common"):
        options, y = {"plan": ARMS}, trials(rng, 2 * k)
    elif name in ("proportional_odds", "mean_response", "stochastic_order"):
        options, y = {"plan": ROWS}, rng.poisson(6, (k, 5))
    elif name in ("conditional_independence", "loglinear"):
        y = rng.poisson(4, (4, 5, k))
    elif name in ("hardy_weinberg", "given_probabilities"):
        y = rng.poisson(6, k * (k + 1) // 2)
    given = {"loglinear": [(0, 1), (0, 2), (1, 2)], "given_probabilities": [y * 0 + 1 / y.size]}
    model = getattr(mph.models, name)(*given.get(name, []), **options)
    return lambda: model.fit(y).summary(), None


def new_shapes(rng):
    """Its peak shows whether memory is bounded."""
    shapes = iter(np.ndindex(40, 20))

    def run():
        for _ in range(400):
            mph.models.independence().fit(rng.poisson(9, np.add(next(shapes), 2)) + 1).summary()

    return run, None


ANALYSES = {
    "odds ratio interval, 2x2 with a zero": odds_ratio_interval,
    "bootstrap of 2,000": bootstrap,
    "coverage study of 6,000": coverage_study,
    "four ordinal waves, with a summary": ordinal_waves,
    "quasi-symmetry, 40x40": quasi_symmetry,
    **{
        f"common odds ratio, {n:,} layers": functools.partial(common_odds_ratio, n)
        for n in (1000, 10_000)
    },
    "equal odds ratios as h, 1,000 layers": equal_odds_ratios,
    **{
        f"bivariate logit, {n:,} subjects": functools.partial(bivariate_logit, n)
        for n in (20_000, 200_000)
    },
    "homogeneity of 20 items": many_items,
    "largest share, with an end on its kink": largest_share,
    **{
        f"summary of {name}, {k}": functools.partial(summary_of, name, k)
        for name in mph.models.__all__
        for k in (5, 50)
    },
    "400 new shapes": new_shapes,
}


def r_seconds(call, rows):
    """The best of three warm runs."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "data"), rows)
        code = (
            f"library(gnm); library(VGAM); d <- read.table('{path.as_posix()}'); "
            f"cat(min(sapply(1:3, function(i) sum(system.time({call})[1:2]))))"
        )
        found = subprocess.run(["Rscript", "-e", code], capture_output=True, text=True)
    return np.nan if found.returncode else float(found.stdout.split()[-1])


def measure(name, seed):
    warnings.simplefilter("ignore")
    jnp.ones(1)
    analysis, rows = ANALYSES[name](np.random.default_rng(seed))
    line = f"{name:42}"
    for call in ("first", "second"):
        start = time.process_time()
        analysis()
        line += f" {call} {show(time.process_time() - start):>8}"
    line += f"  {peak_gib():.2f} GiB"
    if rows is not None and shutil.which("Rscript"):
        theirs = r_seconds(PEERS[name.partition(",")[0]], rows)
        line += f"  R {show(theirs)}" if theirs > 0 else ""
    print(line)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in ANALYSES:
        if any(word in name for word in arguments.words):
            code = f"import waiting; waiting.measure({name!r}, {arguments.seed})"
            print(in_fresh_process(code)[1], flush=True)


if __name__ == "__main__":
    main()
