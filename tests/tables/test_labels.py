"""Data frames in, and labels out."""

import io
import subprocess
import sys

import jax
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from common import close

import jaxmph as mph
from jaxmph import plots, stats

matplotlib.use("Agg")
ORDER = ["low", "medium", "high"]
RATINGS = {"A": [ORDER[i] for i in (0, 0, 1, 1, 2, 2)], "B": [ORDER[i] for i in (0, 1, 1, 2, 2, 2)]}
COUNTS = [[1, 1, 0], [0, 1, 1], [0, 0, 2]]
FREE = mph.Model(scale="p")


def quadratic(table):
    return stats.kappa(table, "quadratic")


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_text_levels_need_a_declared_order(frame):
    table = mph.tabulate(frame(RATINGS), levels=ORDER)
    assert np.asarray(table).tolist() == COUNTS and table.levels == {"A": ORDER, "B": ORDER}
    close(quadratic(table), 0.75)
    with pytest.raises(mph.InputError, match="'A'.*no order was declared"):
        quadratic(mph.tabulate(frame(RATINGS)))


def test_declared_and_unused_categories_are_kept():
    levels = [*ORDER, "extreme"]
    frames = (
        pd.DataFrame(RATINGS).astype(pd.CategoricalDtype(levels, ordered=True)),
        pl.DataFrame(RATINGS).cast(pl.Enum(levels)),
    )
    for frame in frames:
        assert mph.tabulate(frame, ["B", "A"]).levels == {"B": levels, "A": levels}
        close(quadratic(mph.tabulate(frame)), 0.75)
    with pytest.raises(mph.InputError, match="no order"):
        quadratic(mph.tabulate(pd.DataFrame(RATINGS).astype("category")))


def test_checks_reach_into_a_users_function():
    fit = FREE.fit(mph.tabulate(RATINGS | {"site": list("xyxyxy")}))
    for statistic in (
        lambda p: 2 * quadratic(p.sum(2) / p.sum()),
        lambda p: jax.vmap(stats.gamma, 2)(p),
    ):
        with pytest.raises(mph.InputError, match="'A'.*no order was declared"):
            fit.estimate(statistic)
    ordered = FREE.fit(
        mph.tabulate(RATINGS | {"site": list("xyxyxy")}, levels={"A": ORDER, "B": ORDER})
    )
    close(ordered.estimate(lambda p: jax.vmap(stats.gamma, 2)(p)).estimate, [1, 1])
    raters = {"A": [1, 1, 2, 2], "B": [2, 2, 3, 3]}
    for statistic in (stats.kappa, lambda p: stats.kappa(p.T)):
        with pytest.raises(mph.InputError, match=r"\[(1, 3|3, 1)\] are unmatched"):
            FREE.interval(statistic, mph.tabulate(raters))
    close(stats.kappa(mph.tabulate(raters, levels=[1, 2, 3])), -1 / 3)
    close(stats.f1(mph.tabulate({"truth": [0, 1, 1, 1], "guess": [0, 1, 1, 0]})), 0.8)


def test_crosstabs_and_data_arrays():
    frame = pd.DataFrame({"a": list("xxxyyyyy"), "b": list("uuvuvvvv"), "c": list("ststttss")})
    model = mph.models.independence(plan=mph.Plan.by("a", fixed=["y"]))
    want = model.fit(mph.tabulate(frame, ["a", "b"]))
    crosstab = pd.crosstab(frame.a, frame.b)
    for y in (
        crosstab,
        xr.DataArray(crosstab),
        mph.tabulate(frame.value_counts().reset_index(), ["a", "b"], counts="count"),
    ):
        close(model.fit(y).se_fitted, want.se_fitted)
        assert model.fit(y).beta_names == ["Intercept", "a[y]", "b[v]"]
    close(
        FREE.fit(pd.crosstab([frame.a, frame.b], frame.c)).observed, np.asarray(mph.tabulate(frame))
    )
    close(model.fit_many(xr.concat([xr.DataArray(crosstab)] * 2, "run")).g2, [want.g2] * 2)
    for name in ("All", "Gesamt"):
        with pytest.raises(mph.InputError, match=f"'{name}' of 'a' looks like totals"):
            model.fit(pd.crosstab(frame.a, frame.b, margins=True, margins_name=name))
    with pytest.raises(mph.InputError, match=r"cell \(a=x, b=v\) is NaN"):
        model.fit(crosstab.where(crosstab > 1))
    with pytest.raises(mph.InputError, match="tabulate"):
        model.fit(frame)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_bad_records(frame):
    for data, options, words in [
        ({"a": ["x", None, "y"]}, {}, "missing in 1 of 3 records"),
        ({"a": [1.0, np.nan]}, {}, "missing"),
        ({"a": ["x", "z"]}, {"levels": ["x", "y"]}, r"\['z'\]"),
        ({"id": list(range(100)), "a": [1, 2] * 50}, {}, "'id'.*identifier"),
        ({"a": [1, 2], "n": [3, -1]}, {"counts": "n"}, "record 1"),
        ({"a": [1, 2]}, {"variables": ["b"]}, "no column 'b'"),
    ]:
        with pytest.raises(mph.InputError, match=words):
            mph.tabulate(frame(data), **options)
    with pytest.warns(mph.InputWarning, match="fractional"):
        mph.tabulate(frame({"a": [1, 2], "n": [37.5, 62.5]}), counts="n")


def test_table_is_a_pytree():
    table = mph.datasets.vision()
    close(jax.jit(lambda table: FREE.fit(table).p)(table), np.asarray(table) / 7477)


def test_labels_stay_text_everywhere():
    levels = ["=1+1", "<script>", "$x^$"]
    table = mph.Table([[9, 3, 1], [2, 8, 2], [1, 4, 7]], {"<b>": levels, "@col": levels})
    model = mph.models.independence()
    fit, interval = model.fit(table), model.interval("beta", table, method="wald")
    for result in (table, fit, interval):
        assert "&lt;script&gt;" in result._repr_html_() and "<script>" not in result._repr_html_()
    file = io.StringIO()
    mph.write_csv(fit, file)
    assert (
        file.getvalue().startswith("<b>,'@col,observed") and "\n'=1+1,'=1+1,9.0" in file.getvalue()
    )
    for ax in (plots.residuals(fit), plots.links(fit), plots.forest(interval, reference=0)):
        ax.figure.canvas.draw()
        assert any(r"\$x^\$" in label.get_text() for label in ax.get_yticklabels())


def test_tidy_frames_and_the_other_plots():
    model, tables = mph.models.independence(), np.array([[[9, 3], [2, 8]], [[4, 4], [1, 6]]])
    fits = model.fit_many(tables)
    close(fits.to_frame().p_value, fits.p_value)
    close(fits.to_frame("cells").query("table == 1").fitted, fits.fitted[1].ravel())
    close(fits.to_frame("coefficients").se, fits.se_beta.ravel())
    intervals = FREE.interval_many(lambda p: p[0], tables)
    assert intervals.to_frame()[["table", "component"]].to_numpy().tolist() == [
        [0, 0],
        [0, 1],
        [1, 0],
        [1, 1],
    ]
    drawn = model.bootstrap(tables[0], replicates=200, key=0)
    assert drawn.to_frame().p_value[0] == drawn.p_value
    assert sum(bar.get_height() for bar in plots.bootstrap(drawn).patches) == 200
    profile = FREE.profile(lambda p: p[0, 0], tables[0])
    close(plots.profile(profile).lines[0].get_xdata(), profile.to_frame().value)
    study = model.study(tables[0] / 22, [20, 40], replicates=100, key=0)
    close(plots.study(study).lines[0].get_ydata().astype(float), study.estimate[::2])


def test_datasets_have_their_published_totals():
    totals = {name: getattr(mph.datasets, name)().total for name in mph.datasets.__all__}
    assert [
        totals[name] for name in ("vision", "depression", "job_satisfaction", "multiple_sclerosis")
    ] == [7477, 340, 96, 218]


def test_heavy_libraries_load_on_demand():
    code = (
        "import sys, jaxmph; sys.modules['matplotlib'] = None\n"
        "assert not {'pandas', 'optax', 'formulaic', 'narwhals', 'scipy.stats', 'tqdm'} & "
        "set(sys.modules)\n"
        "jaxmph.plots.forest(jaxmph.Model(scale='p').interval(lambda p: p, [1, 2], method='wald'))"
    )
    assert (
        "'plot' extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_labels_are_never_ignored():
    table = mph.Table(
        [[20, 5], [8, 30], [2, 9]], {"dose": ["lo", "mid", "hi"], "cured": ["yes", "no"]}
    )
    options = {"link": lambda p: p[:, 0], "X": "x", "plan": mph.Plan.by(0), "scale": "p"}
    want = mph.Model(covariates={"x": [1, 2, 4]}, **options).fit(table).beta
    shuffled = pd.DataFrame({"x": [4, 1, 2], "dose": ["hi", "lo", "mid"]})
    for covariates in (shuffled, shuffled.set_index("dose")):
        close(mph.Model(covariates=covariates, **options).fit(table).beta, want)
    with pytest.raises(mph.InputError, match="looks like counts"):
        mph.tabulate(pd.DataFrame({"arm": ["a", "b"], "n": [3, 4]}))
    raters = {"A": [1, 2, 5, 5, 1], "B": [1, 5, 5, 2, 2]}
    close(quadratic(mph.tabulate(raters)), quadratic(mph.tabulate(raters, levels=range(1, 6))))
