"""The solvers by name. `options.Solver` lists the same names for type checkers."""

from __future__ import annotations

from chunkpca.options import Options
from chunkpca.solvers.covariance import Covariance
from chunkpca.solvers.gradient import Gradient
from chunkpca.solvers.gram import Gram
from chunkpca.solvers.krylov import Krylov
from chunkpca.solvers.sketch import Sketching
from chunkpca.solvers.solver import Solver
from chunkpca.solvers.tsqr import Tsqr

SOLVERS: dict[str, Solver] = {
    solver.name: solver
    for solver in (Covariance(), Tsqr(), Gram(), Krylov(), Sketching(), Gradient())
}
EXACT = tuple(solver for solver in SOLVERS.values() if solver.exact)
DIRECT = tuple(solver for solver in EXACT if not solver.iterative)


def candidates(options: Options) -> tuple[Solver, ...]:
    """The solvers that the planner may choose from, once each has checked the options."""
    chosen = EXACT if options.solver == "auto" else (SOLVERS[options.solver],)
    for solver in chosen:
        solver.check(options)
    return chosen


def grower(options: Options) -> Solver:
    """The solver whose summary takes batches. Of the exact kinds, only a triangle always can."""
    named = SOLVERS.get(options.solver)
    return named if named and named.mergeable and not named.exact else SOLVERS["tsqr"]
