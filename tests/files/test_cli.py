"""The command line, on files as people save them."""

import json

import pandas as pd
import pytest
from common import close

import jaxmph as mph
from jaxmph._cli import main

LONG = "before,after,n\nSome,Some,20\nSome,None,3\nNone,Some,9\nNone,None,18\n"
WANT = mph.models.marginal_homogeneity().fit
FIT = ["--model", "marginal_homogeneity", "--json"]


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, content, *options, name="data.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main([command, str(tmp_path / name), *options])
        out, err = capsys.readouterr()
        assert not status or (len(err.splitlines()) == 1 and not out)
        return err if status else json.loads(out) if "--json" in options else out

    return run


@pytest.mark.parametrize(
    "content",
    [
        LONG,
        LONG.replace(",", ";"),
        LONG.replace(",", "\t"),
        "\ufeff" + LONG.replace("\n", "\r\n"),
        LONG.replace(",", " , ").replace("None , Some", "NONE , some"),
        LONG.replace("before,after,n", "Before,After,N"),
        "Panel study\n\n" + LONG.replace("9\n", "9\n,,\n\n"),
        "Panel study, 2020;;\n" + LONG.replace(",", ";"),
    ],
)
def test_variants_of_a_file_give_one_result(run, content):
    found = run("fit", content, *FIT, "--counts", "n")
    close([found["g2"], found["df"]], [WANT([[20, 3], [9, 18]]).g2, 1])
    assert len(found["cells"]) == 4


def test_records_crosstab_and_spreadsheet(run, tmp_path):
    want = WANT([[20, 3], [9, 18]]).g2
    close(
        run("fit", "x,y\n" + "a,a\n" * 20 + "a,b\n" * 3 + "b,a\n" * 9 + "b,b\n" * 18, *FIT)["g2"],
        want,
    )
    close(run("fit", ",yes,no\nyes,20,3\nno,9,18\n", *FIT, "--crosstab")["g2"], want)
    pd.DataFrame([line.split(",") for line in ["Title,,", *LONG.split()]]).to_excel(
        tmp_path / "a.xlsx", header=False, index=False
    )
    close(run("fit", None, *FIT, "--counts", "n", name="a.xlsx")["g2"], want)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (LONG, [], "--counts n"),
        (LONG + "Total,,51\n", ["--counts", "n"], "totals"),
        (LONG + "Some,,2\n", ["--counts", "n"], "line 6 has no value for 'after'"),
        (LONG.replace("20", '"1,020"'), ["--counts", "n"], "'1,020'"),
        (LONG.replace("20", "1.020"), ["--counts", "n"], "'1.020'"),
        (LONG, ["--counts", "freq"], "no column 'freq'"),
        (",a,b\na,1,2\nb,3,4\n", [], "--crosstab"),
        ("x,a,b\na,1,2\nb,3,4\n", [], "--crosstab"),
        (",a,b,N\na,1,2,3\nb,3,4,7\nN,4,6,10\n", ["--crosstab"], "totals"),
        ("who,x,y\n" + "".join(f"p{i},a,b\n" for i in range(50)), [], "'who'.*identifier"),
        ("x,y\né,a\n".encode("latin-1"), [], "UTF-8"),
        ("", [], "header|No columns"),
    ],
)
def test_doubtful_files_name_the_cause(run, content, options, words):
    assert pd.Series([run("fit", content, *FIT, *options)]).str.contains(words).all()


def test_interval_with_levels_strata_and_own_functions(run, tmp_path):
    ratings = "A,B\nlow,low\nlow,medium\nmedium,medium\nmedium,high\nhigh,high\nhigh,high\n"
    options = ["--statistic", "kappa('quadratic')", "--method", "wald", "--json"]
    assert "--levels" in run("interval", ratings, *options)
    close(
        run("interval", ratings, *options, "--levels", "low,medium,high")["intervals"][0][
            "estimate"
        ],
        0.75,
    )
    (tmp_path / "own.py").write_text("def gap(p):\n    return p[0, 0] - p[1, 0]\n")
    own, shared = (
        f"{tmp_path / 'own.py'}:gap",
        ["--counts", "n", "--strata", "before", "--bootstrap", "500"],
    )
    found = run(
        "interval",
        LONG,
        "--statistic",
        own,
        *shared,
        "--json",
        "--output",
        str(tmp_path / "out.csv"),
    )
    want = mph.Model(plan=mph.Plan.by(0)).interval(mph.stats.risk_difference, [[20, 3], [9, 18]])
    close(
        [found["intervals"][0]["lower"], pd.read_csv(tmp_path / "out.csv").upper[0]],
        [want.lower, want.upper],
    )
    assert "exists already" in run(
        "interval", LONG, "--statistic", own, *shared, "--output", str(tmp_path / "data.csv")
    )
    assert "Bootstrap p-value" in run("fit", LONG, "--model", own, *shared, "--cells")
    assert "unknown model" in run("fit", LONG, "--model", "nonsense", "--counts", "n")


def test_the_output_shows_what_was_read(run):
    text = 'Our trial\narm,ill,n\n"new, high",yes,15\n"new, high",no,35\n'
    text += "old,YES,5\nold,no,45\nold,NA,2\n"
    options = [
        "--statistic",
        "risk_ratio",
        "--method",
        "wald",
        "--counts",
        "n",
        "--missing",
        "drop",
    ]
    options += ["--levels", 'arm="new, high",old', "--levels", "ILL=yes,no"]
    shown = " ".join(run("interval", text, *options).split())
    for words in (
        "arm \\ ill yes no new, high 15 35 old 5 45",
        "skipped line 1: Our trial",
        "read 'YES' as 'yes'",
        "dropped 2 of 102 records",
        "risk_ratio: event ill=yes; groups arm=new, high against old",
    ):
        assert words in shown
    found = run("interval", text, *options, "--json")
    assert found["table"]["counts"] == [[15, 35], [5, 45]] and found["table"]["dropped"] == 2
    close(found["intervals"][0]["estimate"], 3)
    large = "x,y,n\n" + "".join(f"{i},{j},{i + j + 1}\n" for i in range(70) for j in range(2))
    shown = run("fit", large, "--model", "independence", "--counts", "n")
    assert "total 5040" in shown and "19, ... (70 levels)\ny: 0, 1\n" in shown
