"""Files as people save them: each gives the clean table, or a message that names the cause."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from common import GRADES, close, records

import jaxmph as mph
from jaxmph import stats
from jaxmph._files.tables import Request, read_table

CELLS = {("A", "yes"): 5, ("A", "no"): 45, ("B", "yes"): 15, ("B", "no"): 35}
CROSSTAB = "arm,yes,no\nA,5,45\nB,15,35\n"
LONG = "arm,ill,n\nA,yes,5\nA,no,45\nB,yes,15\nB,no,35\n"
FRAME = records([[5, 45], [15, 35]], "AB", ["yes", "no"]).set_axis(["arm", "ill"], axis=1)
RECORDS = FRAME.to_csv(index=False)
KINDS = [(RECORDS, {}), (LONG, {"counts": "n"}), (CROSSTAB, {"crosstab": True})]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Request(**options))

    return read


def cells(table):
    return {tuple(row[:-1]): row[-1] for row in table.to_frame().to_numpy()}


def quoted(text, separator):
    return "".join(
        separator.join(f'"{x}"' for x in line.split(",")) + "\n" for line in text.split()
    )


@pytest.mark.parametrize(("text", "options"), KINDS, ids=["records", "long", "crosstab"])
@pytest.mark.parametrize(
    "save",
    [
        str,
        str.rstrip,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " | "),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(",", ", ", text.split()[0].count(",")),
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: quoted(text, ","),
        lambda text: quoted(text, " "),
        lambda text: quoted(text, ", "),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: "Our trial\n\n" + text + ",,\n \n",
        lambda text: "Table 1. Outcome, by arm\n" + text,
        lambda text: "Table 1. Outcome, by arm, in 2020, all sites\n" + text,
        lambda text: '"Outcome, by arm",,\n' + text,
        lambda text: text + "Source: our trial, 2020\n",
        lambda text: text + "Data from our trial, 2020\n",
        lambda text: text + "\nSource,ONS\n",
        lambda text: "the " + text.replace(",", ", ", text.split()[0].count(",")),
        lambda text: text + ",,\nNotes,,\n* as treated,,\n",
        lambda text: "Title,,,\n" + "".join(f",{line}\n" for line in text.split()),
    ],
)
def test_ways_of_saving(read, text, options, save):
    assert cells(read(save(text), **options)[0]) == CELLS


@pytest.mark.parametrize("separator", ["\t", " ", ","])
@pytest.mark.parametrize("quoting", [csv.QUOTE_NONNUMERIC, csv.QUOTE_MINIMAL])
def test_r_write_table(read, separator, quoting):
    def write_table(frame):
        return frame.to_csv(sep=separator, index_label=False, quoting=quoting)

    text = write_table(FRAME.rename(index=str))
    assert cells(read(text, "data.txt")[0]) == CELLS
    assert cells(read(text, "data.txt", variables=["arm", "ill"])[0]) == CELLS
    crosstab = write_table(pd.crosstab(FRAME.arm, FRAME.ill))
    assert cells(read(crosstab, "data.txt", crosstab=True)[0]) == CELLS
    assert cells(read(FRAME.to_csv(sep=separator, quoting=quoting), "data.txt")[0]) == CELLS


def test_pivot_tables_and_totals(read):
    pivot = (
        "site,(All),,\n,,,\nCount of id,Column Labels,,\nRow Labels,1,2,Grand Total\n"
        "A,45,,45\nB,35,15,50\nGrand Total,80,15,95\n"
    )
    table, notes = read(pivot, crosstab=True)
    assert cells(table) == {("A", 1): 45, ("B", 1): 35, ("B", 2): 15}
    assert "dropped the totals 'Grand Total' of 'column'" in notes
    for text, options in [
        ("arm,yes,no,Row sum\nA,5,45,50\nB,15,35,50\nColumn sum,20,80,\n", {"crosstab": True}),
        ("arm;yes;no;Gesamt\nA;5;45;50\nB;15;35;50\n", {"crosstab": True}),
        (LONG + "Total,,100\n", {"counts": "n"}),
        (LONG + "Total,Total,100\n", {"counts": "n"}),
        (LONG + "All,-,100\n", {"counts": "n"}),
        ("g,yes,no,NA,Sum\nA,5,45,1,51\nB,15,35,0,50\n", {"crosstab": True, "missing": "drop"}),
        (LONG + "All,yes,20\nAll,no,80\n", {"counts": "n"}),
    ]:
        assert cells(read(text, **options)[0]) == CELLS
    kept = read(
        "arm,yes,no,N\nA,5,45,50\nB,15,35,50\n",
        crosstab=True,
        levels={"column": ["yes", "no", "N"]},
    )
    assert kept[0].total == 200
    for first, second in (("ALL", "AML"), ("partial", "total")):
        assert read(f"kind,n\n{first},25\n{second},25\n", counts="n")[0].total == 50


def test_workbooks(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Our trial"],
        [],
        ["dose", "ill", "w"],
        [1.125, True, 3],
        [2.0, False, 4.0],
        [0.1 + 0.2, True, "5"],
    ):
        book.active.append(row)
    hidden = book.create_sheet("lists")
    hidden.append(["yes", "no"])
    hidden.sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    want = {(1.125, True): 3, (2, False): 4, (0.3, True): 5}
    assert cells(read(None, "a.xlsx", counts="w")[0]) == want
    hidden.sheet_state = "visible"
    book.save(tmp_path / "a.xlsx")
    assert cells(read(None, "a.xlsx", counts="w", sheet="Sheet")[0]) == want
    for options, words in (({}, "--sheet"), ({"sheet": "x"}, "no sheet 'x'")):
        with pytest.raises(mph.InputError, match=words):
            read(None, "a.xlsx", **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings(read, encoding):
    content = CROSSTAB.replace("A", "Île").encode(encoding)
    assert read(content, crosstab=True, encoding=encoding)[0].levels["arm"] == ["Île", "B"]
    with pytest.raises(mph.InputError, match="--encoding"):
        read(content, crosstab=True)


@pytest.mark.parametrize(
    ("labels", "listed", "levels", "note"),
    [
        ("yes yes Yes YES no", None, ["no", "yes"], "read 'YES', 'Yes' as 'yes'"),
        ("yes yes ｙｅｓ no", None, ["no", "yes"], "read"),
        ("AA Aa aa", None, ["AA", "Aa", "aa"], "apart"),
        ("B/B B/b b/b unknown", None, ["B/B", "B/b", "b/b", "unknown"], "apart"),
        ("M m f", "m M f", ["m", "M", "f"], None),
        ("250.1 250.10", None, ["250.1", "250.10"], "apart"),
        ("1 1.0 2", "1 2", [1, 2], "read '1.0' as '1'"),
        ("10 0,5 2,5", None, [0.5, 2.5, 10], None),
        ("10 0,5 1,125", None, [0.5, 1.125, 10], None),
        ("I i II ii II", None, ["I", "II"], "read"),
        ("007 010", None, ["007", "010"], None),
        ("TRUE FALSE", None, [False, True], None),
        ("None NA", "NA None", ["NA", "None"], None),
    ],
)
def test_spellings(read, labels, listed, levels, note):
    text = "x;n\n" + "".join(f"{label};3\n" for label in labels.split())
    table, notes = read(text, counts="n", levels={"x": listed.split()} if listed else {})
    assert repr(table.levels["x"]) == repr(levels) and table.total == 3 * len(labels.split())
    assert note in notes[0] if note else not notes


@pytest.mark.parametrize("code", ["", "NA", "n/a", "NaN", ".", "#NULL!"])
def test_missing_codes(read, code):
    text = RECORDS + f"C,{code}\n" * 12
    with pytest.raises(mph.InputError, match=f"line 102 has .*{code}.*--missing drop"):
        read(text)
    table, notes = read(text, missing="drop")
    assert cells(table) == CELLS and table.shape == (2, 2)
    assert notes == ["dropped 12 of 112 records, which have missing values"]


@pytest.mark.parametrize(
    ("labels", "declared"),
    [
        ("low medium high", True),
        ("high low Medium", False),
        ("high low medium NA", False),
        ("<15 >40 15-25", False),
        ("aucun élevé faible", False),
    ],
)
def test_a_crosstab_declares_an_order_unless_it_is_alphabetical(read, labels, declared):
    text = "x,1,2\n" + "".join(f"{x},{i + 1},5\n" for i, x in enumerate(labels.split()))
    table = read(text, crosstab=True, missing="drop")[0]
    assert table.levels["x"] == labels.split()[:3]
    if declared:
        close(stats.gamma(table), stats.gamma([[1, 5], [2, 5], [3, 5]]))
    else:
        with pytest.raises(mph.InputError, match="--levels"):
            stats.gamma(table)


FTABLE = "         ill yes no\nsite arm\ns1   A   5 45\n     B  15 35\ns2   A   4 6\n     B  5 5\n"


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (LONG.replace(",n", ",_freq"), {}, "--counts _freq"),
        (LONG, {"variables": ["arm"]}, "--counts n"),
        (CROSSTAB, {}, "--crosstab"),
        (RECORDS.partition("\n")[2], {}, "header"),
        (RECORDS * 2, {}, "recurs"),
        (RECORDS * 2, {"variables": ["arm", "ill"]}, "line 102 repeats the header"),
        (LONG * 2, {"counts": "n"}, "line 6 repeats the header"),
        ("4,3,1\n3,20,6\n1,4,9\n", {"crosstab": True}, "header"),
        ("a,4,3,1\nb,3,20,6\nc,1,4,9\n", {"crosstab": True}, "header"),
        (FTABLE, {"crosstab": True, "name": "data.txt"}, "ftable"),
        (FTABLE, {"crosstab": True}, "ftable"),
        (LONG + "B, left,no,3\n", {"counts": "n"}, "line 6 has more values"),
        (
            RECORDS * 1 + RECORDS.partition("\n")[2] * 2 + "B,left,no\n",
            {},
            "line 302 has more values",
        ),
        (LONG.replace("45", "1 045"), {"counts": "n"}, "line 3.*thousands"),
        (LONG.replace("45", "45%"), {"counts": "n"}, "'45%', which is not a count$"),
        (LONG.replace("45", "-45"), {"counts": "n"}, "not a count$"),
        (CROSSTAB.replace("45", ""), {"crosstab": True}, "line 2.*blank"),
        ("arm,yes,no,N\nA,5,45,50\nB,15,35,50\n", {"crosstab": True}, "'N'.*totals"),
        (CROSSTAB + "Total,20,79\n", {"crosstab": True}, "'Total'.*totals"),
        ("x,n\n1,3\n1.0,4\n", {"counts": "n"}, "may or may not"),
        ("x,n\naB,3\nAb,4\n", {"counts": "n"}, "may or may not"),
        ("Our survey\nanswer\nyes\nyes\nno\n", {}, "title or the header"),
        ("Survey,2020\n" + RECORDS, {}, "title or the header"),
        (RECORDS + "New York,\n", {}, "line 102 has no value"),
        ("g,x,y,Total,%\na,10,20,30,23\nb,40,60,100,77\n", {"crosstab": True}, "'Total'"),
        ("g,x,y,Total\na,10,20,36\nb,40,60,115\n", {"crosstab": True}, "'Total'"),
        ("g,a lot,a little,not at all\nnew,8,4,12\nold,2,3,5\n", {"crosstab": True}, "totals"),
        ("kind,n\nAML,20\nCML,10\nALL,30\n", {"counts": "n"}, "'ALL'.*totals"),
        ("ill,x,y,All\narm,,,\na,1,2,3\nb,4,5,9\n", {"crosstab": True}, "line 2.*blank"),
        (LONG + LONG.partition("\n")[2], {"variables": ["arm", "ill"]}, "--counts n"),
        ('a,k,%\nx,"1,010",98.5\ny,NA,0.5\nz,10,1\n', {"variables": ["a"]}, "--counts k"),
        ("x,n\nA,3\na,4\n", {"counts": "n"}, "may or may not"),
        (b"$FL2\xff", {"name": "data.sav"}, "SPSS"),
        (b"<stata_dta>", {"name": "data.DTA"}, "Stata"),
        ("not a workbook", {"name": "data.xlsx"}, "xlsx"),
        (LONG, {"encoding": "nonsense"}, "no encoding"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_the_message_names_the_cause(read, text, options, words):
    with pytest.raises(mph.InputError, match=words):
        read(text, **options)


def test_what_only_looks_doubtful(read):
    text = "smoker,ill\n" + "smoker,ill\nsmoker,well\nnever,ill\n" * 2
    assert read(text, variables=["smoker", "ill"])[0].total == 6
    assert read('"cyl"\n"Mazda RX4" 6\n"Datsun" 4\n"Valiant" 6\n', "r.txt")[0].levels == {
        "cyl": [4, 6]
    }
    text = "blood group\n" + "type A\ntype B\n" * 2
    assert read(text, "one.txt", variables=["blood group"])[0].shape == (2,)
    assert read("2019,2020\n" + "1,2\n2,2\n1,1\n" * 2)[0].total == 6
    assert read("g,2020,2010\na,1,2\nb,3,4\n", crosstab=True)[0].total == 10
    assert read("x\tn\n0.5\t1\n1.125\t2\n", counts="n")[0].levels == {"x": [0.5, 1.125]}
    with pytest.warns(mph.InputWarning, match="fractional"):
        assert read("x,n\na,12.375\nb,0.625\n", counts="n")[0].total == 13
    assert read(LONG, variables=["arm"], records=True)[0].total == 4
    assert read("Our survey\nanswer\nyes\nyes\nno\n", variables=["answer"])[0].total == 3
    assert read("view\n" + "strongly agree\nagree\n" * 3)[0].shape == (2,)


@pytest.mark.parametrize("seed", range(12))
def test_every_route_gives_one_result_or_a_refusal(read, tmp_path, seed):
    rng = np.random.default_rng(seed)
    labels = [[1, 2, 10], GRADES, [1, 0], [True, False], ["yes", "no"], [-1.5, 0.25, 3]][seed % 6]
    counts = rng.integers(1, 9, (len(labels),) * 2)
    frame = records(counts, labels, labels, seed)
    polars = pl.DataFrame(frame.to_dict("list"))
    ordered = frame.astype(pd.CategoricalDtype(labels, ordered=True))
    pivot = frame.value_counts().unstack().sample(frac=1, random_state=seed)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    routes = [
        lambda: mph.tabulate(frame),
        lambda: mph.tabulate(polars),
        lambda: mph.tabulate(frame.astype("category")),
        lambda: mph.tabulate(polars.group_by("A", "B").len(), counts="len"),
        lambda: frame.value_counts(),
        lambda: ordered.value_counts(),
        lambda: frame.groupby(["A", "B"], sort=False).size(),
        lambda: pd.crosstab(frame.A, frame.B),
        lambda: pivot,
        lambda: xr.DataArray(pivot),
        lambda: read(frame.to_csv())[0],
        lambda: read(None, "a.xlsx")[0],
        lambda: read(frame.value_counts().to_csv(sep=";"), counts="count")[0],
        lambda: read(pd.crosstab(frame.A, frame.B).to_csv(), crosstab=True)[0],
    ]
    directed = stats.risk_ratio if len(labels) == 2 else lambda table: stats.kappa(table, "linear")
    statistics = [stats.kappa, directed, stats.correlation]
    wanted = [each(mph.Table(counts, {"A": labels, "B": labels})) for each in statistics]
    answered = np.zeros(len(statistics))
    for route in routes:
        for i, (statistic, want) in enumerate(zip(statistics, wanted, strict=True)):
            try:
                found = statistic(route())
            except mph.InputError:
                continue
            close(found, want)
            answered[i] += 1
    text = isinstance(labels[0], str)
    assert answered[0] >= len(routes) - 1 and (answered[1:] == (1 if text else answered[0])).all()
