"""What a solver is."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

from chunkpca.engine.passes import Passes
from chunkpca.errors import OptionError
from chunkpca.options import Options
from chunkpca.planning.costs import Costed
from chunkpca.planning.plan import Plan
from chunkpca.solvers.problem import Problem, Solution


class Solver(Costed):
    """A method, with its traits and, from `Costed`, its settings and costs. It has no state."""

    exact: ClassVar[bool] = True
    """Whether it keeps to `tol`. The others are never chosen automatically."""
    mergeable: ClassVar[bool] = False
    """Whether it leaves a summary to which batches can be added."""
    stochastic: ClassVar[bool] = False
    """Whether it takes steps on batches of `batch_size` samples."""

    @abstractmethod
    def solve(self, passes: Passes, plan: Plan, problem: Problem) -> Solution:
        """Raises `CheckFailed` if its own check fails and another plan may do better."""

    def check(self, options: Options) -> None:
        """Refuse options that have no meaning for this solver."""
        if not self.exact and not isinstance(options.n_components, int):
            raise OptionError(
                f'solver="{self.name}" needs a count of components. Give n_components (-k) as one.'
            )
        if not self.exact and options.missing == "iterate":
            raise OptionError(
                f'missing="iterate" does not work with solver="{self.name}". '
                "Leave the solver to be chosen."
            )
        if options.batch_size is not None and not self.stochastic:
            raise OptionError('batch_size belongs to solver="gradient". Leave it out.')
