"""The jaxmph command."""

import ast
import csv
import functools
import json
import math
import re
import runpy
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from . import models, stats
from ._api.model import Model
from ._api.parametric import Parametric
from ._errors import FitError, InputError
from ._files.spelling import clean
from ._files.tables import Request, read_table
from ._files.writing import write_csv
from ._options import BUDGET
from ._reports.summary import notes, undeclared_order
from ._runtime.arrays import DuckTyped
from ._tables.plan import Plan
from ._tables.table import Table
from ._text import text_table, tolerate_any_terminal

STATISTICS = [name for name in stats.__all__ if name not in ("difference", "on_margin", "within")]
MOST_LISTED = 10_000  # cells, in JSON
SHARED_OPTIONS = [
    click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path)),
    click.option(
        "--variables", default="", metavar="A,B", help="The columns to use, in order. Default: all."
    ),
    click.option(
        "--counts",
        metavar="COLUMN",
        help="A column of frequencies. Without it each line counts once.",
    ),
    click.option(
        "--records", is_flag=True, help="Each line counts once, though a column looks like counts."
    ),
    click.option(
        "--crosstab", is_flag=True, help="The file is a two-way table with labels on both sides."
    ),
    click.option(
        "--levels",
        multiple=True,
        metavar="[A=]x,y",
        help="The levels of one variable or all, in order, the event or the first group first. "
        'Put "quotes" around a level that holds a comma.',
    ),
    click.option(
        "--missing",
        type=click.Choice(["error", "drop"]),
        default="error",
        show_default=True,
        help="What to do with a blank, NA and the like.",
    ),
    click.option("--encoding", metavar="NAME", help="Of a text file. Default: UTF-8."),
    click.option("--sheet", metavar="NAME", help="Of an xlsx file that has several."),
    click.option(
        "--strata",
        default="",
        metavar="A,B",
        help="Variables whose levels were sampled separately.",
    ),
    click.option("--poisson", is_flag=True, help="The sample sizes were not fixed in advance."),
    click.option(
        "--scale", type=click.Choice(["p", "m"]), help="What your own functions take. Default: p."
    ),
    click.option(
        "--bootstrap", type=click.IntRange(1), metavar="N", help="Also draw N replicates."
    ),
    click.option("--seed", type=int, default=0, help="For the bootstrap."),
    click.option(
        "--max-iterations", type=click.IntRange(1), default=BUDGET, help="For each start of a fit."
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    click.option(
        "--output",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Write the cells or intervals to a new CSV file.",
    ),
]


def _shared(command: Callable) -> Callable:
    return functools.reduce(
        lambda command, option: option(command), reversed(SHARED_OPTIONS), command
    )


@click.group()
@click.version_option(package_name="jaxmph")
def commands() -> None:
    """Maximum likelihood for contingency tables, from a CSV, TSV or xlsx file.

    A model or statistic is a ready-made name, with arguments if need be, as in
    "kappa(weights='quadratic')", or your own function, as in my_file.py:name.
    """


@commands.command(epilog=f"Ready-made models: {', '.join(models.__all__)}.")
@click.option(
    "--model", required=True, help="A ready-made model, or FILE.py:NAME of a constraint or Model."
)
@click.option("--cells", is_flag=True, help="Show every cell.")
@_shared
def fit(model: str, cells: bool, **options: DuckTyped) -> None:
    """Fit a model and print its analysis."""
    table, read_notes = _table(options)
    chosen = _model(model, options)
    budget = {"max_iterations": options["max_iterations"]}
    found = chosen.fit(table, **budget)
    report = {
        name: getattr(found, name)
        for name in (
            "g2",
            "x2",
            "wald",
            "df",
            "effective_df",
            "p_value",
            "log_likelihood",
            "aic",
            "bic",
        )
    }
    text = [] if options["as_json"] else [found.summary(cells=cells)]
    if options["bootstrap"]:
        drawn = chosen.bootstrap(
            table, replicates=options["bootstrap"], key=options["seed"], **budget
        )
        report["bootstrap"] = {
            name: getattr(drawn, name)
            for name in ("p_value", "p_value_error", "replicates", "failed")
        }
        text.append(
            f"Bootstrap p-value {drawn.p_value:.4g}, with Monte Carlo error "
            f"{drawn.p_value_error:.2g}, "
            f"from {drawn.replicates} replicates of which {drawn.failed} failed."
        )
    if options["as_json"]:
        report["cells"] = found.to_frame("cells").to_dict("records")
        if not undeclared_order(found):
            report["coefficients"] = found.to_frame("coefficients").to_dict("records")
        report["notes"] = notes(found)
    _finish(options, table, read_notes, found, report, text)


@commands.command(epilog=f"Ready-made statistics: {', '.join(STATISTICS)}.")
@click.option("--statistic", required=True, help='A ready-made statistic, FILE.py:NAME, or "beta".')
@click.option("--model", help="A model to assume. Default: none.")
@click.option("--method", default="score", help="score, likelihood, wald, miettinen_nurminen, ...")
@click.option("--level", type=float, default=0.95, show_default=True)
@click.option(
    "--alternative", type=click.Choice(["two-sided", "less", "greater"]), default="two-sided"
)
@_shared
def interval(
    statistic: str,
    model: str | None,
    method: str,
    level: float,
    alternative: str,
    **options: DuckTyped,
) -> None:
    """Print a confidence interval for a statistic."""
    table, read_notes = _table(options)
    chosen = _model(model, options)
    if not isinstance(chosen, Model):
        raise InputError("intervals need a model given by constraints, not a parametric one")
    function: Any = statistic
    if ".py:" in statistic:
        function = _own(statistic)
    elif statistic != "beta":
        name, arguments, keywords = _parse(statistic, STATISTICS, "statistic")
        function = lambda table: getattr(stats, name)(table, *arguments, **keywords)  # noqa: E731
    budget = {"max_iterations": options["max_iterations"]}
    found = [
        chosen.interval(
            function, table, method=method, level=level, alternative=alternative, **budget
        )
    ]
    if options["bootstrap"]:
        if alternative != "two-sided":
            raise InputError("bootstrap intervals are two-sided; leave out --alternative")
        drawn = chosen.bootstrap(
            table, function, replicates=options["bootstrap"], key=options["seed"], **budget
        )
        found.append(drawn.interval(level=level))
    frame = pd.concat([each.to_frame() for each in found], ignore_index=True)
    shown = {
        name: frame[name].tolist()
        for name in ("method", "component", "estimate", "lower", "upper", "level")
        if name in frame
    }
    title = f"{statistic}: {found[0].direction}" if found[0].direction else statistic
    text = [title, "\n".join(text_table(shown, None))]
    if not all(frame["connected"]):
        text.append("The accepted values have gaps; the interval is their hull.")
    _finish(
        options,
        table,
        read_notes,
        frame,
        {"statistic": statistic, "levels": table.levels, "intervals": frame.to_dict("records")},
        text,
    )


def _names(text: str) -> list[str]:
    listed = next(csv.reader([clean(text)], skipinitialspace=True), [])
    return [name.strip() for name in listed if name.strip()]


def _levels(texts: list[str]) -> dict[str | None, list[str]]:
    """Each is A=x,y for one variable, or x,y for all. A level such as <=5 names no variable."""
    levels = {}
    for text in texts:
        named = re.fullmatch(r'(?:"([^"]+)"|([^",=]*[^",=<>]))=(.*)', text)
        name = (named[1] or named[2]).strip() if named else None
        if name in levels:
            raise InputError(f"--levels is given twice for {name or 'every variable'}")
        levels[name] = _names(named[3] if named else text)
    return levels


def _table(options: dict) -> tuple[Table, list[str]]:
    if options["output"] and options["output"].exists():
        raise InputError(f"{options['output']} exists already; remove it, or name another file")
    given = options | {
        "variables": _names(options["variables"]),
        "levels": _levels(options["levels"]),
    }
    table, notes = read_table(options["file"], Request(*(given[name] for name in Request._fields)))
    spelled = {name.casefold(): name for name in table.names}
    options["strata"] = [
        name if name in table.names else spelled.get(name.casefold(), name)
        for name in _names(options["strata"])
    ]
    return table, notes


def _model(text: str | None, options: dict) -> Model | Parametric:
    given = {"plan": Plan.by(*options["strata"], fixed=not options["poisson"])}
    if text is not None and ".py:" not in text:
        name, arguments, keywords = _parse(text, models.__all__, "model")
        try:
            return getattr(models, name)(
                *arguments,
                **given | keywords | ({"scale": options["scale"]} if options["scale"] else {}),
            )
        except TypeError as error:
            raise InputError(f"cannot make the model {text!r}: {error}") from error
    own = text and _own(text)
    if not isinstance(own, Model | Parametric):
        return Model(own or None, plan=given["plan"], scale=options["scale"] or "p")
    if options["strata"] or options["poisson"] or options["scale"]:
        raise InputError(
            f"{text} is a whole model, so give the plan and scale there, not as options"
        )
    return own


def _parse(text: str, known: list[str], what: str) -> tuple[str, list, dict]:
    """A name with literal arguments; nothing in it is run."""
    name, bracket, rest = text.partition("(")
    name = name.strip().lower().replace("-", "_")
    if name not in known:
        raise InputError(f"unknown {what} {name!r}; give FILE.py:NAME or one of {', '.join(known)}")
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        return (
            name,
            [*map(ast.literal_eval, call.args)],
            {each.arg: ast.literal_eval(each.value) for each in call.keywords},
        )
    except (SyntaxError, ValueError, AttributeError) as error:
        raise InputError(
            f"cannot read the arguments of {text!r}; write them as in Python, with text in quotes"
        ) from error


def _own(text: str) -> DuckTyped:
    path, _, name = text.rpartition(":")
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        defined = runpy.run_path(path)
    except Exception as error:
        raise InputError(f"cannot run {path}: {type(error).__name__}: {error}") from error
    if name not in defined:
        raise InputError(f"{path} defines no {name!r}")
    return defined[name]


def _plain(value: object) -> object:
    """JSON has no NaN or infinity, so they become null and "inf"."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _finish(
    options: dict, table: Table, notes: list[str], rows: object, report: dict, text: list[str]
) -> None:
    """Print what was read, and then the result."""
    if options["as_json"]:
        read = {"levels": table.levels, "total": table.total, "dropped": table.dropped}
        if math.prod(table.shape) <= MOST_LISTED:
            read["counts"] = table.counts.tolist()
        click.echo(json.dumps(_plain({"table": read | {"notes": notes}} | report), indent=2))
    else:
        click.echo("\n\n".join(["\n".join([repr(table), *(f"Note: {x}" for x in notes)]), *text]))
    if options["output"]:
        write_csv(rows, options["output"])


def main(arguments: list[str] | None = None) -> int:
    def say(kind: str, message: object) -> int:
        click.echo(f"{kind}: {' '.join(str(message).split())}", err=True)
        return 1

    tolerate_any_terminal()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)  # type: ignore
            return commands(arguments, "jaxmph", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        return 1 + say("error", error.format_message())
    except (InputError, FitError, ImportError, OSError) as error:
        return say("error", error)
    except click.Abort:
        return 130
    except Exception as error:  # such as one in the user's own function
        return say("error", f"{type(error).__name__}: {error}")
