"""``python -m jaxmph.demo``: fit a published table, then 100,000 tables drawn from that fit."""

import time

import jaxmph as mph
from jaxmph._text import tolerate_any_terminal


def main() -> None:
    tolerate_any_terminal()
    vision = mph.datasets.vision()
    homogeneity = mph.Model(lambda p: (p.sum(0) - p.sum(1))[:-1], scale="p")
    fit = homogeneity.fit(vision)
    print(fit.summary())

    tables = mph.Plan().sample(fit.fitted, 100_000, key=0)
    start = time.perf_counter()
    fits = homogeneity.fit_many(tables)
    seconds = time.perf_counter() - start
    print(
        f"\nFitted {fits.converged.sum():,} of {len(fits):,} simulated tables in {seconds:.2f} s: "
        f"{len(fits) / seconds:,.0f} tables a second.\n"
        f"{(fits.g2 >= fit.g2).mean():.2%} of them have a G² at least as large as the data's."
    )


if __name__ == "__main__":
    main()
