"""Get the text of a file, or of one sheet of a workbook."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from .._errors import InputError
from .._extras import require

OTHER_FORMATS = {
    ".sav": "an SPSS",
    ".zsav": "an SPSS",
    ".dta": "a Stata",
    ".sas7bdat": "a SAS",
    ".rds": "an R",
    ".rda": "an R",
    ".rdata": "an R",
    ".parquet": "a Parquet",
    ".xls": "an old Excel",
    ".ods": "an OpenDocument",
}
# As 1.020 or 1,020 is: a decimal to some, and a thousand and twenty to others.
THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def read_text(path: Path, encoding: str | None, sheet: str | None) -> str:
    """A sheet comes as tab-separated text, so that one set of rules serves every file."""
    suffix = path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise InputError(
            f"{path.name} is {OTHER_FORMATS[suffix]} file; export it as CSV or xlsx, or read it "
            "with pandas and use tabulate"
        )
    if suffix in (".xlsx", ".xlsm"):
        return _read_sheet(path, sheet)
    if sheet is not None:
        raise InputError(f"--sheet is for xlsx files, and {path.name} is not one")
    wrong = InputError(
        f"{path.name} is not {encoding or 'UTF-8'} text; name its encoding, as in --encoding "
        "cp1252 or --encoding utf-16, or save it as CSV UTF-8"
    )
    try:
        text = path.read_text(encoding or "utf-8")
    except UnicodeError as error:
        raise wrong from error
    except LookupError as error:
        raise InputError(f"there is no encoding {encoding!r}; try cp1252 or utf-16") from error
    if "\0" in text:
        raise wrong
    return text.removeprefix("\ufeff")


def _read_sheet(path: Path, sheet: str | None) -> str:
    require("openpyxl", "excel")
    try:
        with pd.ExcelFile(path, engine="openpyxl") as file:
            visible = [each.title for each in file.book.worksheets if each.sheet_state == "visible"]
            if sheet is not None and sheet not in file.sheet_names:
                raise InputError(
                    f"{path.name} has no sheet {sheet!r}; its sheets are {', '.join(visible)}"
                )
            wanted: Any = visible if sheet is None else [sheet]
            sheets = pd.read_excel(file, wanted, header=None, dtype=object, keep_default_na=False)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot read {path.name} as an xlsx file: {error}") from error
    used = {name: cells for name, cells in sheets.items() if cells.size}
    if len(used) > 1:
        raise InputError(
            f"{path.name} has data on several sheets ({', '.join(used)}); choose one with --sheet"
        )
    cells = next(iter(used.values()), pd.DataFrame()).map(_cell_text)
    # An empty last column keeps even a one-column sheet tab-separated.
    return cells.assign(end="").to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _cell_text(value: object) -> str:
    if value != value:  # an error, such as #DIV/0!
        return ""
    if isinstance(value, float):
        text = f"{value:.15g}"  # the digits that Excel shows
        return text + "0" if THOUSANDS_OR_DECIMAL.fullmatch(text) else text  # surely a decimal
    return str(value).removesuffix(" 00:00:00")
