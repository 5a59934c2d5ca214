"""Frames as people make them: each gives the clean table, or a refusal that names the cause."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from common import GRADES, RATINGS, close, records

import jaxmph as mph
from jaxmph import links, models, stats

TRIAL = [[45, 5], [35, 15]]
ORDERED = pd.CategoricalDtype(GRADES, ordered=True)


def refused(words, job, *arguments, **options):
    with pytest.raises(mph.InputError, match=words):
        job(*arguments, **options)


def test_counted_numbers_and_ordered_categories():
    for frame in (
        records(RATINGS, [1, 2, 3], [1, 2, 3]),
        records(RATINGS, GRADES, GRADES).astype(ORDERED),
    ):
        counted = frame.value_counts()
        for table in (counted, counted.unstack(), frame.groupby(["A", "B"], observed=True).size()):
            close(stats.gamma(table), 11 / 17)
        close(stats.mean(frame.A.value_counts()), 108 / 51)


def test_a_crosstab_gets_back_the_category_that_it_dropped():
    scale = ["none", "mild", "moderate", "severe"]
    counts = [[6, 2, 0, 1], [2, 7, 0, 2], [0] * 4, [1, 1, 0, 8]]
    frame = records(counts, scale, scale).astype(pd.CategoricalDtype(scale, ordered=True))
    assert mph.Table(pd.crosstab(frame.A, frame.B)).counts.tolist() == counts


def test_a_multiindex_is_laid_out_as_shown():
    index = pd.MultiIndex.from_product(
        [["s2", "s1"], ["treated", "control"]], names=["site", "arm"]
    )
    frame = pd.DataFrame([[15, 35], [5, 45], [12, 38], [4, 46]], index, ["yes", "no"])
    close(mph.Table(frame).counts, frame.to_numpy().reshape(2, 2, 2))
    close(mph.Table(frame.T).counts, frame.T.to_numpy().reshape(2, 2, 2))
    ratios = stats.within(stats.risk_ratio, "site")
    refused("'arm'", ratios, frame)
    close(ratios(mph.Table(frame, {"arm": ["treated", "control"], "axis2": ["yes", "no"]})), [3, 3])


def test_table_declares_by_label():
    frame = pd.DataFrame([[1, 2], [3, 4]], ["b", "a"], ["y", "x"])
    table = mph.Table(frame, {"row": ["a", "b", "c"], "column": ["x", "y"]})
    assert table.names == ("row", "column") and table.counts.tolist() == [[4, 3], [2, 1], [0, 0]]
    assert mph.Table(table, {"column": ["y", "x"]}).counts[0].tolist() == [3, 4]
    refused("not among its levels", mph.Table, frame, ["a", "b"])
    refused("no axis 'rows'", mph.Table, table, {"rows": ["a", "b"]})
    refused("must map", mph.Table, [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["low", "high", "high", "medium"], GRADES, ordered=True),
        pd.CategoricalIndex(["low", "high", "high", "medium"], GRADES, ordered=True),
        pd.cut([1, 100, 50, 7], [0, 5, 10, 100]),
        pd.array([1, 3, 3, 2], "Int64"),
        pd.array([1, 3, 3, 2], "int64[pyarrow]"),
        pd.Series(["low", "high", "high", "medium"], dtype=ORDERED).astype(
            pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string(), ordered=True))
        ),
        pa.chunked_array([pa.array(pd.Series(["low", "high", "high", "medium"], dtype=ORDERED))]),
        pl.Series(["low", "high", "high", "medium"], dtype=pl.Enum(GRADES)),
        pl.Series([Decimal(1), Decimal(3), Decimal(3), Decimal(2)]),
        [Decimal(1), Decimal(3), Decimal(3), Decimal(2)],
        np.array(["2020-01-01", "2021-01-01", "2021-01-01", "2020-06-01"], "datetime64[ns]"),
    ],
)
def test_kinds_of_column(column):
    close(stats.mean(mph.tabulate({"x": column})), 9 / 4)


def test_unordered_categories_declare_nothing():
    frame = records(RATINGS, GRADES, GRADES)
    refused("no order", stats.gamma, mph.tabulate(frame.astype(pd.CategoricalDtype(GRADES))))
    refused("no order", stats.gamma, mph.tabulate(pl.DataFrame(dict(frame)).cast(pl.Categorical)))
    close(stats.mean(mph.tabulate(pd.Categorical([10, 1, 1, 2], [2, 10, 1]))), 3.5)


def test_decimal_and_masked_counts():
    for counts in ([Decimal(3), Decimal(4)], pd.array([3, 4], "Int64")):
        assert mph.tabulate(pd.DataFrame({"a": ["x", "y"], "k": counts}), counts="k").total == 7
        assert mph.Table(pd.Series(counts, ["x", "y"])).total == 7
    refused("<NA>", mph.Table, pd.DataFrame({"u": [1, None], "v": 2}, ["x", "y"], dtype="Int64"))


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 2, 2],
        ["a", " ", "b", "b"],
        np.ma.array([1, 9, 2, 2], mask=[0, 1, 0, 0]),
        pd.array([False, None, True, True], "boolean"),
        pd.array(["a", None, "b", "b"], "string[pyarrow]"),
        pd.Categorical(["a", "", "b", "b"]),
        pl.Series([1, None, 2, 2]),
        pl.Series([1.0, np.nan, 2.0, 2.0]),
        pl.Series([False, None, True, True]),
    ],
)
def test_missing_values_are_refused_or_dropped(column):
    data = {"x": column, "y": ["u", "only here", "u", "u"]}
    refused("'x' is missing in 1 of 4", mph.tabulate, data)
    with pytest.warns(mph.InputWarning, match="dropped 1 of 4 records"):
        table = mph.tabulate(data, missing="drop")
    assert table.counts.tolist() == [[1], [2]] and table.dropped == 1 and "1 dropped" in repr(table)


def test_dropped_counts_are_records():
    data = {"x": ["a", "b", None], "n": [3, 4, 12]}
    with pytest.warns(mph.InputWarning, match="dropped 12 of 19"):
        mph.tabulate(data, counts="n", missing="drop")
    assert mph.tabulate(data | {"n": [3, 4, 0]}, counts="n").total == 7
    refused("missing must be", mph.tabulate, data, counts="n", missing="keep")


@pytest.mark.parametrize("name", ["cases", 0, "len"])
def test_a_column_of_counts_is_not_ignored(name):
    cells = pd.MultiIndex.from_product(
        [*map(list, ("ab", "xy", "uvw"))], names=list("ABC")
    ).to_frame(index=False)
    cells[name] = [3, 9, 1, 4, 4, 7, 2, 8, 5, 1, 1, 6]
    for variables in (None, ["A", "B", "C"], ["A", "B"]):
        refused(
            f"{name!r} looks like counts", mph.tabulate, cells.sample(10, random_state=0), variables
        )
    assert mph.tabulate(cells[["A", "B"]], ["A", "B"]).total == 12


def test_records_are_still_records():
    rng = np.random.default_rng(0)
    items = pd.DataFrame(rng.integers(0, 4, (40, 12))).add_prefix("q")
    assert mph.tabulate(items).total == 40
    assert mph.tabulate(items.assign(age=rng.integers(18, 80, 40)), list(items)).total == 40
    panel = pd.MultiIndex.from_product([range(50), range(3)], names=["id", "visit"]).to_frame(
        index=False
    )
    panel = panel.assign(grade=rng.choice(GRADES, 150), count=rng.poisson(4, 150))
    assert mph.tabulate(panel, ["visit", "grade"]).total == 150


def test_records_are_not_taken_for_counts():
    frame = records(RATINGS, [1, 2, 3], [1, 2, 3])
    for data in (frame, frame.reset_index(drop=True), frame.A.astype("category")):
        refused("tabulate", stats.entropy, data)
    refused(
        "one index in different orders", mph.tabulate, {"A": frame.A, "B": frame.B.sort_index()}
    )


def test_totals_are_told_by_their_sums():
    frame = records([[10, 5], [4, 11]], "ab", "xy").assign(site=np.arange(30) % 2)
    table = pd.crosstab(frame.A, frame.B, margins=True, margins_name="Z")
    for data in (table, table.iloc[:2], xr.DataArray(table)):
        refused("'Z' of '.' looks like totals", mph.Table, data)
    refused("looks like totals", mph.tabulate, table.stack().reset_index(), counts=0)
    refused("totals", mph.Table, pd.crosstab([frame.site, frame.A], frame.B, margins=True))
    assert mph.Table(table.iloc[:2], {"B": ["x", "y", "Z"]}).total == 60
    for counts in (
        {"low": 25, "medium": 50, "high": 25},
        {"ALL": 25, "AML": 25},
        {"none": 3, "partial": 4, "total": 30},
    ):
        assert mph.Table(pd.Series(counts)).total == sum(counts.values())
        long = {"x": list(counts), "n": list(counts.values())}
        assert mph.tabulate(long, counts="n").total == sum(counts.values())


def test_categorical_covariates_keep_their_type_and_reference():
    y = np.array([[12, 18], [25, 5], [14, 16], [10, 20], [22, 8], [17, 13]])
    logits = np.log((y[:3] + y[3:])[:, 1] / (y[:3] + y[3:])[:, 0])

    def fit(dose):
        options = {"link": links.logits(), "X": "dose", "plan": mph.Plan.by(0)}
        return mph.Model(covariates={"dose": dose}, **options).fit(y)

    for dose in (
        pd.Categorical([1, 2, 3] * 2, [2, 1, 3, 4]),
        pl.Series(list("123") * 2, dtype=pl.Enum(list("213"))),
    ):
        assert fit(dose).beta_names == ["Intercept", "dose[T.1]", "dose[T.3]"]
        close(fit(dose).beta, [logits[1], logits[0] - logits[1], logits[2] - logits[1]])
    close(fit([Decimal(x) for x in "123123"]).beta, fit([1, 2, 3] * 2).beta)
    refused("'dose' is missing in row 1", fit, [1, None, 3] * 2)


def test_labelled_probabilities_are_matched_by_label():
    model = models.given_probabilities(pd.Series({"no": 0.2, "yes": 0.8}))
    close(model.fit(pd.Series({"yes": 80, "no": 20})).g2, 0)
    refused("have the levels", model.fit, pd.Series({"y": 80, "n": 20}))


def test_write_csv_keeps_row_labels_as_text():
    frame, file = records([[10, 5], [4, 11]], ["=north", "south"], "xy"), io.StringIO()
    mph.write_csv(pd.crosstab(frame.A.rename("@A"), frame.B), file)
    assert file.getvalue().split() == ["'@A,x,y", "'=north,10,5", "south,4,11"]


def test_an_index_of_numbers_from_zero():
    values = pd.Series([0] * 10 + [1] * 5 + [2])
    close(stats.mean(values.value_counts().reindex(range(4), fill_value=0)), 7 / 16)
    close(stats.risk_ratio(pd.DataFrame(TRIAL, [0, 1], pd.RangeIndex(2))), 3)
    close(stats.risk_ratio(pd.DataFrame(TRIAL)), 9 / 7)
    doubtful = pd.Series([10, 5, 1])
    refused("rename_axis", stats.mean, doubtful)
    refused("rename_axis", mph.Table, doubtful, {"x": [2, 1, 0]})
    close([stats.mean(doubtful.rename_axis("x")), stats.mean(doubtful, [0, 1, 2])], 7 / 16)


def test_a_batch_keeps_its_labels():
    snps = pd.DataFrame([[48, 36, 16], [50, 25, 25]], ["rs1", "rs2"], ["Aa", "AA", "aa"])
    close(models.hardy_weinberg().fit_many(snps).g2, 0)
    frame = pd.DataFrame(TRIAL, ["a", "b"], ["b", "a"])
    refused("other axes or levels", models.symmetry().fit_many, [np.array(TRIAL), frame])


def test_long_counts_are_not_a_table():
    long = pd.DataFrame({"t": [0, 0, 1, 1], "ill": [0, 1, 0, 1], "n": [45, 5, 35, 15]})
    for data in (long.sort_values("n"), long[long.n > 5], pl.DataFrame(long.to_dict("list"))):
        refused("tabulate", mph.Table, data)
    refused("looks like counts", mph.tabulate, pd.concat([long, long]))
    declared = mph.tabulate(long, counts="n", levels=[0, 1])
    close(stats.risk_ratio(mph.tabulate(declared.to_frame(), counts="count")), 9 / 7)
    refused("no axis 'Ill'", mph.Table, declared, {"Ill": [1, 0], "T": [1, 0]})


def test_labelled_scores_and_weights_are_matched_by_label():
    scores = pd.Series({"c": 10, "a": 0, "b": 1})
    close(stats.mean(pd.Series({"a": 2, "b": 4, "c": 1}), scores), 2)
    weights = pd.DataFrame([[0, 1, 7], [2, 0, 1], [3, 1, 0]], GRADES, GRADES)
    table = mph.tabulate(records(RATINGS, GRADES, GRADES))
    close(stats.kappa(table, weights.iloc[::-1]), stats.kappa(RATINGS, weights.to_numpy()))


def test_margins_side_by_side_must_be_laid_out_alike():
    frame = pd.DataFrame(RATINGS, GRADES, GRADES[::-1])
    margins = [stats.on_margin(links.identity, axis) for axis in (0, 1)]
    for function in (stats.difference(*margins), links.each_margin(links.identity, 0, 1)):
        refused("same order", function, frame)
