"""One seed, from its case to its verdict."""

from chunkpca import AccuracyError, BudgetError
from drills.fuzz.cases import case_of
from drills.fuzz.checks import check


def run(seed, full_size=False):
    """Notes on how the case went, and its worst error as a share of its bound.

    A wrong result raises, and so does any refusal that the docs do not allow for.
    """
    case, found = case_of(seed, full_size), ""
    try:
        try:
            pca = case.model()
            found = f", answered by {pca.solver_} in {pca.n_passes_} passes"
        except AccuracyError:
            if case.route == "fit" or case.options["solver"] != "covariance":
                raise
            return ["refused: adding to a covariance that is too coarse for the result"], 0
        except BudgetError:
            if "memory" not in case.options:
                raise
            return ["refused: over the budget"], 0
        pca.memory = None  # The budget was chosen for the fit alone.
        share_of_bound, refusals = check(case, pca)
    except Exception as error:
        error.add_note(f"{case}{found}")
        raise
    notes = [f"route: {case.route}", f"solver: {pca.solver_}"]
    notes += [f"refused: {refusal}" for refusal in refusals]
    if case.starts_in_single_precision():
        notes.append("began in single precision")
    return notes, share_of_bound
