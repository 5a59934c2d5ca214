"""Small published tables. Each function gives a labelled ``Table``, and cites its source.

"Agresti" is A. Agresti, Categorical Data Analysis, 2nd edition, Wiley, 2002.
"""

from ._tables.table import Table

__all__ = [
    "abortion", "aids_opinions", "citations", "death_penalty", "depression",
    "job_satisfaction", "lung_cancer", "mice", "multiple_sclerosis", "vision",
]  # fmt: skip


def vision() -> Table:
    """Unaided vision of 7,477 women, from the best grade to the worst. Stuart (1953)."""
    counts = [[1520, 266, 124, 66], [234, 1512, 432, 78], [117, 362, 1772, 205], [36, 82, 179, 492]]
    return Table(counts, {"right": [1, 2, 3, 4], "left": [1, 2, 3, 4]})


def job_satisfaction() -> Table:
    """Income in thousands of dollars, 1996 General Social Survey. Agresti, Table 2.8."""
    counts = [[1, 3, 10, 6], [2, 3, 10, 7], [1, 6, 14, 12], [0, 1, 9, 11]]
    satisfaction = ["very low", "low", "moderate", "high"]
    return Table(counts, {"income": ["<15", "15-25", "25-40", ">40"], "satisfaction": satisfaction})


def abortion() -> Table:
    """Schooling and attitude to abortion. Agresti, Table 8.15."""
    counts = [[209, 101, 237], [151, 126, 426], [16, 21, 138]]
    schooling = ["less than high school", "high school", "more than high school"]
    return Table(counts, {"schooling": schooling, "attitude": ["disapprove", "middle", "approve"]})


def aids_opinions() -> Table:
    """Should government run an information program, and pay health costs? Agresti, Table 8.16."""
    counts = [[[76, 160], [6, 25]], [[114, 181], [11, 48]]]
    opinion = ["support", "oppose"]
    return Table(counts, {"gender": ["male", "female"], "information": opinion, "health": opinion})


def lung_cancer() -> Table:
    """Response to chemotherapy. Holtbrugge and Schumacher (1991), in Agresti, Table 7.19."""
    counts = [[[28, 45, 29, 26], [4, 12, 5, 2]], [[41, 44, 20, 20], [12, 7, 3, 1]]]
    response = ["progressive", "no change", "partial remission", "complete remission"]
    return Table(
        counts,
        {
            "therapy": ["sequential", "alternating"],
            "gender": ["male", "female"],
            "response": response,
        },
    )


def death_penalty() -> Table:
    """Sentences for murders of black victims in Florida. Radelet (1981), in Agresti, page 65."""
    return Table([[0, 9], [6, 97]], {"defendant": ["white", "black"], "death": ["yes", "no"]})


def mice() -> Table:
    """Tumours in four groups of mice fed a fungicide. Innes et al. (1969), in Gart (1971)."""
    counts = [[[4, 12], [5, 74]], [[2, 14], [3, 84]], [[4, 14], [10, 80]], [[1, 14], [3, 79]]]
    return Table(
        counts, {"group": [1, 2, 3, 4], "arm": ["treated", "control"], "tumour": ["yes", "no"]}
    )


def multiple_sclerosis() -> Table:
    """Two neurologists' diagnoses of patients at two sites. Westlund and Kurland (1953)."""
    winnipeg = [[38, 5, 0, 1], [33, 11, 3, 0], [10, 14, 5, 6], [3, 7, 3, 10]]
    new_orleans = [[5, 3, 0, 0], [3, 11, 4, 0], [2, 13, 3, 4], [1, 2, 4, 14]]
    grades = ["certain", "probable", "possible", "doubtful"]
    return Table(
        [winnipeg, new_orleans],
        {"site": ["Winnipeg", "New Orleans"], "first": grades, "second": grades},
    )


def depression() -> Table:
    """Assessments of 340 patients on three occasions. Koch et al. (1977)."""
    mild = [[[[16, 13], [9, 3]], [[14, 4], [15, 6]]], [[[31, 0], [6, 0]], [[22, 2], [9, 0]]]]
    severe = [[[[2, 2], [8, 9]], [[9, 15], [27, 28]]], [[[7, 2], [5, 2]], [[31, 5], [32, 6]]]]
    weeks = dict.fromkeys(["week1", "week2", "week4"], ["normal", "abnormal"])
    return Table(
        [mild, severe], {"diagnosis": ["mild", "severe"], "drug": ["standard", "new"]} | weeks
    )


def citations() -> Table:
    """Citations among three statistics journals in 1999. Lang (2004)."""
    journals = ["JASA", "Biometrics", "Annals"]
    return Table(
        [[104, 24, 65], [76, 146, 30], [50, 9, 166]], {"citing": journals, "cited": journals}
    )
