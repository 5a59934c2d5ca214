"""Rerun the figures of docs/performance.md.

    python benchmarks/run.py [JOB ...] [--seed N]

The jobs are peers, models, calls, large, bootstrap, vocabulary, files and startup.
Times are CPU time unless they say wall. R's cta and cmm are timed too where they are installed.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from families import gamma, homogeneity, interactions, kappa, shift
from timing import agreeing_tables, in_fresh_process, item_records, seconds, show

import jaxmph as mph
from jaxmph._files.tables import Request, read_table

WALL = time.perf_counter


def kappa_is_04(p):
    return kappa(p) - 0.4


def r_seconds(job, tables, ours):
    """The faster R package's time for each table, if one is installed and agrees with us."""
    if not shutil.which("Rscript"):
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "tables"), tables.reshape(len(tables), -1), "%d")
        command = [
            "Rscript",
            Path(__file__).with_name("peers.R"),
            job,
            str(tables.shape[1]),
            str(tables.ndim - 1),
            Path(folder, "tables"),
        ]
        lines = subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stdout.splitlines()
    found = [
        (float(each), float(median.replace("NA", "nan")))
        for _, each, median in map(str.split, lines)
    ]
    return min(
        (each for each, median in found if abs(median / np.median(ours[: len(tables)]) - 1) < 0.1),
        default=np.nan,
    )


def peers(rng):
    def row(label, job, run, tables, sample):
        ours = seconds(run)[1] / len(tables)
        theirs = r_seconds(job, tables[:sample], run())
        print(
            f"{label:34} {show(ours):>9}"
            + (f"  R {show(theirs):>8}  {theirs / ours:.3g}x" if theirs > 0 else "")
        )

    for name, h, k in [
        ("homogeneity", homogeneity, 4),
        ("kappa", kappa_is_04, 3),
        ("shift", shift, 4),
    ]:
        model = mph.Model(h, scale="p")
        for n, count in [(1000, 32768), (20, 4096)]:
            ys = agreeing_tables(rng, (k, k), n, count)
            row(f"{name}, batch, n = {n}", name, lambda: model.fit_many(ys).g2, ys, 100)
        ys = agreeing_tables(rng, (k, k), 1000, 100)
        row(f"{name}, one at a time", name, lambda: [model.fit(y).g2 for y in ys], ys, 100)
    ys = agreeing_tables(rng, (3, 3), 50, 2048)
    row(
        "kappa score interval, n = 50",
        "interval",
        lambda: mph.Model(scale="p").interval_many(kappa, ys).lower,
        ys,
        20,
    )
    ys, model = (
        np.asarray(mph.tabulate(item_records(rng, 6, 2000)))[None],
        mph.models.marginal_homogeneity(),
    )
    row("homogeneity, 5^6 cells", "homogeneity", lambda: [model.fit(ys[0]).g2], ys, 1)


def textbook_scoring(h):
    """What one would write without jaxmph: Fisher scoring in log m under a single vmap."""

    def fit(table):
        y = table.ravel() * 1.0

        def constraints(logs):
            return h(jax.nn.softmax(logs).reshape(table.shape)).ravel()

        def step(state):
            logs, count, _ = state
            m, rows = jnp.exp(logs), jax.jacfwd(constraints)(logs)
            pull = jnp.linalg.solve(rows / m @ rows.T, constraints(logs) + rows @ (y / m - 1))
            move = (y - m - pull @ rows) / m
            return logs + move, count + 1, m @ move**2

        logs = jax.lax.while_loop(
            lambda s: (s[1] < 100) & (s[2] > 1e-14), step, (jnp.log(y + 0.1), 0, 1.0)
        )[0]
        return 2 * jax.scipy.special.xlogy(y, y / jnp.exp(logs)).sum()

    return jax.jit(jax.vmap(fit))


def models(rng):
    def symmetry(p):
        return (p - p.T)[np.triu_indices(len(p), 1)]

    def uniform_association(p):
        return jnp.diff(interactions(p).ravel())

    def equal_means(p):
        return (p.sum(0) - p.sum(1)) @ jnp.arange(len(p))

    cases = [
        *(("independence", interactions, k) for k in (2, 4, 6)),
        ("homogeneity", homogeneity, 2),
        ("homogeneity", homogeneity, 6),
        ("symmetry", symmetry, 5),
        ("uniform association", uniform_association, 4),
        ("equal means", equal_means, 5),
        ("gamma", lambda p: gamma(p) - 0.4, 4),
        ("kappa", lambda p: kappa(p) - 0.2, 5),
        ("shift", shift, 6),
    ]
    ratios = []
    for name, h, k in cases:
        ys, model, plain = (
            agreeing_tables(rng, (k, k), 100 * k * k, 8192),
            mph.Model(h, scale="p"),
            textbook_scoring(h),
        )
        ours, theirs = (
            seconds(job)[1] / len(ys) for job in (lambda: model.fit_many(ys).g2, lambda: plain(ys))
        )
        assert np.nanmedian(abs(model.fit_many(ys).g2 - plain(ys))) < 1e-6
        ratios.append(theirs / ours)
        print(
            f"{name:20} {k}x{k} {model.fit(ys[0]).df:3} df {show(ours):>9}  textbook "
            f"{show(theirs):>9}  {ratios[-1]:.3g}x"
        )
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.3g}x, least {min(ratios):.3g}x")


def calls(rng):
    ys = agreeing_tables(rng, (4, 4), 600, 10**6)
    y, sparse = ys[0], agreeing_tables(rng, (4, 4), 25, 1)[0]
    model, free = mph.Model(lambda p: kappa(p) - 0.25, scale="p"), mph.Model(scale="p")
    ordered, loglinear, rc = (
        mph.models.stochastic_order(),
        mph.models.quasi_symmetry(),
        mph.models.rc_association(),
    )
    jitted, mapped = (
        jax.jit(lambda y: model.fit(y).g2),
        jax.jit(jax.vmap(lambda y: model.fit(y).g2)),
    )
    gradient, labelled = jax.jit(jax.grad(lambda y: model.fit(y).g2)), mph.datasets.vision()
    jobs = {
        "fit": lambda: model.fit(y).g2,
        "fit, sparse": lambda: model.fit(sparse).g2,
        "fit and summary": lambda: model.fit(y).summary(),
        "fit under jit": lambda: jitted(y),
        "fit under grad": lambda: gradient(y * 1.0),
        "fit under vmap, 1,000": lambda: mapped(ys[:1000]),
        "fit_many, 10": lambda: model.fit_many(ys[:10]).g2,
        "fit_many, 1,000": lambda: model.fit_many(ys[:1000]).g2,
        "fit_many, 1,000,000": lambda: model.fit_many(ys).g2,
        "standard errors, 1,000": lambda: model.fit_many(ys[:1000]).se_fitted,
        "interval": lambda: free.interval(kappa, y).lower,
        "interval_many, 1,000": lambda: free.interval_many(kappa, ys[:1000]).lower,
        "bootstrap, 100,000": lambda: model.bootstrap(y, replicates=100_000, key=0).p_value,
        "coverage study, 30,000": lambda: (
            free.study(
                y / 600, [50, 100, 200], kappa, methods="score", replicates=10_000, key=0
            ).estimate
        ),
        "inequalities, 1,000": lambda: ordered.fit_many(ys[:1000]).g2,
        "chi_bar": lambda: ordered.chi_bar(y, key=0).p_value_a,
        "labelled loglinear summary": lambda: loglinear.fit(labelled).summary(),
        "RC association": lambda: rc.fit(y).g2,
        "RC association, 1,000": lambda: rc.fit_many(ys[:1000]).g2,
    }
    for name, job in jobs.items():
        cold, warm = seconds(job, WALL)
        print(f"{name:28} first {show(cold):>8}  warm {show(warm):>8} wall")


def large(rng):
    import statsmodels.api as sm

    code = """
import numpy as np, jaxmph as mph, timing
y = np.asarray(mph.tabulate(timing.item_records(np.random.default_rng(0), {}, 2000)))
warm = timing.seconds(lambda: mph.models.marginal_homogeneity().fit(y).se_fitted)[1]
print(timing.show(warm), f"{{timing.peak_gib():.2f}} GiB")"""
    for items in (6, 7, 8):
        print(
            f"homogeneity with standard errors, 5^{items} cells:",
            in_fresh_process(code.format(items))[1],
        )
    model = mph.models.marginal_homogeneity(margins=range(20))
    for n in (400, 4000):
        table = mph.tabulate(item_records(rng, 20, n))
        print(
            f"homogeneity of 20 items, {n} records:",
            show(seconds(lambda: model.fit(table).g2, WALL)[1]),
            "wall",
        )

    def beside_glm(label, model, y, response, X, family):
        ours, theirs = (
            (lambda: model.fit(y).se_beta),
            (lambda: sm.GLM(response, X, family).fit(tol=1e-10).bse),
        )
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
        print(
            f"{label}: {show(seconds(ours, WALL)[1])}, statsmodels "
            f"{show(seconds(theirs, WALL)[1])} wall"
        )

    for shape in [(8, 8, 8, 8), (8, 8, 8, 8, 10)]:
        y, levels = rng.poisson(3.0, shape), np.indices(shape).reshape(len(shape), -1)
        X = np.column_stack(
            [
                np.ones(y.size),
                *(np.eye(k)[level, 1:] for k, level in zip(shape, levels, strict=True)),
            ]
        )
        model = mph.Model(link=jnp.log, X=X, plan=mph.Plan(fixed=False))
        beside_glm(f"loglinear, {y.size} cells", model, y, y.ravel(), X, sm.families.Poisson())
    for strata in (2000, 20_000):
        X = np.column_stack([np.ones(strata), rng.normal(size=(strata, 4))])
        events = rng.binomial(10, 1 / (1 + np.exp(-X @ [0.2, 0.5, -0.5, 0.3, 0])))
        y, model = (
            np.column_stack([events, 10 - events]),
            mph.Model(link=lambda p: jnp.log(p[:, 0] / p[:, 1]), X=X, plan=mph.Plan.by(0)),
        )
        beside_glm(f"logit, {strata} strata", model, y, y, X, sm.families.Binomial())


def bootstrap(rng):
    code = """
import jaxmph as mph, time, timing
model, y = mph.models.marginal_homogeneity(), mph.datasets.vision()
model.bootstrap(y, replicates=10, key=0)
start = time.perf_counter()
model.bootstrap(y, replicates=10**7, key=0)
print(timing.show(time.perf_counter() - start), f"wall, {timing.peak_gib():.2f} GiB")"""
    print("10 million replicates of a 4x4 model:", in_fresh_process(code)[1])
    y, model, count = np.asarray(mph.datasets.vision()), mph.models.marginal_homogeneity(), 500_000
    p = model.fit(y).p.ravel()
    ys = rng.multinomial(7477, p, count).reshape(-1, 4, 4)
    bare = seconds(lambda: rng.multinomial(7477, p, count))[1]
    whole = seconds(lambda: model.bootstrap(y, replicates=count, key=0).p_value)[1]
    rest = whole - seconds(lambda: model.fit_many(ys).g2)[1]
    print(
        f"drawing and reducing {show(rest / count)} a table, {rest / bare:.2f} times NumPy's bare "
        "draw"
    )


def vocabulary(rng):
    def logits(p):
        return jnp.log(jnp.cumsum(p, 1)[:, :-1] / jnp.cumsum(p[:, ::-1], 1)[:, -2::-1])

    def cycles(p):
        skew = jnp.log(p / p.T)
        return (skew[1:, 1:] + skew[0, 1:, None] + skew[1:, 0])[np.triu_indices(3, 1)]

    rows, ready = mph.Plan.by(0), mph.models
    pairs = {
        "marginal_homogeneity": (ready.marginal_homogeneity(), homogeneity),
        "symmetry": (ready.symmetry(), lambda p: (p - p.T)[np.triu_indices(4, 1)]),
        "independence": (ready.independence(), interactions),
        "quasi_symmetry": (ready.quasi_symmetry(), cycles),
        "linear_by_linear": (ready.linear_by_linear(), lambda p: jnp.diff(interactions(p).ravel())),
        "proportional_odds": (
            ready.proportional_odds(plan=rows),
            lambda p: jnp.diff(jnp.diff(logits(p), axis=0)),
        ),
        "stats.kappa": (
            mph.Model(lambda p: mph.stats.kappa(p) - 0.25, scale="p"),
            lambda p: kappa(p) - 0.25,
        ),
        "stats.gamma": (
            mph.Model(lambda p: mph.stats.gamma(p) - 0.4, scale="p"),
            lambda p: gamma(p) - 0.4,
        ),
        "common_odds_ratio": (ready.common_odds_ratio(), interactions),
    }
    for name, (model, h) in pairs.items():
        ys = agreeing_tables(rng, (4, 2, 2) if "common" in name else (4, 4), 1600, 16384)
        times = [
            seconds(lambda m=each: m.fit_many(ys).g2)[1] / len(ys)
            for each in (model, mph.Model(h, plan=model.plan, scale="p"))
        ]
        print(f"{name:22} {show(times[0]):>9}, by hand {show(times[1]):>9}")
    frame = pd.DataFrame(
        {"text": pd.Series(rng.choice(list("abcde"), 10**7)), "number": rng.integers(0, 7, 10**7)}
    )
    times = [
        seconds(job, WALL, 1)[1]
        for job in (lambda: mph.tabulate(frame), lambda: pd.crosstab(frame.text, frame.number))
    ]
    print(f"tabulate 10 million records {show(times[0])}, pandas.crosstab {show(times[1])} wall")


def files(rng):
    size, grades = 10**6, ["low", "medium", "high"]
    ratings = pd.DataFrame({name: rng.choice(grades, size) for name in "AB"})
    others = {"id": range(size), "age": rng.integers(18, 90, size), "w": rng.random(size).round(4)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.csv")

        def with_pandas():
            frame = pd.read_csv(path)
            return pd.crosstab(frame.A, frame.B)

        for frame in (ratings, ratings.assign(**others)):
            frame.to_csv(path, index=False)
            ours = seconds(lambda: read_table(path, Request(["A", "B"]))[0].total, WALL)[1]
            print(
                f"a million lines of {frame.shape[1]} columns: {show(ours)}, read_csv and "
                f"crosstab {show(seconds(with_pandas, WALL)[1])} wall"
            )


def startup(rng):
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder, "vision.csv"))
        mph.write_csv(mph.datasets.vision(), file)
        codes = {
            "start JAX": "import jax; jax.numpy.ones(1)",
            "import jaxmph": "import jaxmph",
            "first fit and summary": "import jaxmph as m\n"
            "m.models.marginal_homogeneity().fit(m.datasets.vision()).summary()",
            "jaxmph fit": "from jaxmph._cli import main\n"
            f"main(['fit', {file!r}, '--counts', 'count', '--model', 'symmetry'])",
        }
        for name, code in codes.items():
            print(f"{name:24} {show(min(in_fresh_process(code)[0] for _ in range(3)))} wall")


def main():
    jobs = {
        job.__name__: job
        for job in (peers, models, calls, large, bootstrap, vocabulary, files, startup)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mph.FitWarning)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in arguments.jobs:
        print(f"\n{name}")
        jobs[name](np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
