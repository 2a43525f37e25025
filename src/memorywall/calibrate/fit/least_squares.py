"""Robust least squares over a fit's constants, on a log scale.

Each family first gets every constant to itself. Those that do not earn that are then tied to the usual value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from memorywall.hardware.architecture import KernelFamily
from memorywall.hardware.constants import FitBounds
from memorywall.hardware.fit import Fit

_STEP = 1e-4
# Errors well past this count by their size, not its square, as they do in the score.
_ROBUST_SCALE = 0.04
# How hard a family's constant is pulled towards the usual one, and any other towards where it started.
_PULL_TO_USUAL, _PULL_TO_START = 0.03, 0.02
_OVERSHOOT = 1.5  # the weights of a robust loss make each step too short
_CHIP, _USUAL = "chip", "usual"

Slot = tuple[str, str]  # whose constant, and its name


@dataclass(frozen=True)
class ConstantSearch:
    """A search for constants. Each of the `errors` belongs to the family at its index in `families`."""

    errors: Callable[[Fit], np.ndarray]
    families: Sequence[KernelFamily]
    of_chip: dict[str, FitBounds]
    of_family: dict[str, FitBounds]
    moves_usual: bool = True

    def untied(self, fit: Fit) -> Fit:
        """Returns the fit with a constant of its own for each family, wherever it can use one."""
        own = {}
        for family in sorted(set(self.families), key=lambda family: family.name):
            constants = fit.constants_of(family)
            used = {
                name: getattr(constants, name)
                for name, bounds in self.of_family.items()
                if bounds.used_by(family)
            }
            own[family.name] = fit.own_of(family) | used
        return replace(fit, families=fit.families | own)

    def fitted(self, fit: Fit, steps: int) -> Fit:
        """Improves the fit by the Levenberg–Marquardt method, with constants kept in bounds."""
        problem, damping = _Unknowns(self, fit), 1e-2
        logs, loss = problem.start, problem.loss(problem.start)
        for _ in range(steps):
            hessian, gradient = problem.linearised(logs)
            free = ~(((logs <= problem.least) & (gradient > 0)) | ((logs >= problem.most) & (gradient < 0)))
            for _ in range(8):
                step = np.zeros(len(logs))
                damped = hessian[np.ix_(free, free)] + damping * np.eye(free.sum())
                step[free] = -np.linalg.solve(damped, gradient[free])
                trial = np.clip(logs + np.clip(_OVERSHOOT * step, -1, 1), problem.least, problem.most)
                if (trial_loss := problem.loss(trial)) < loss:
                    break
                damping *= 5
            else:
                break
            logs, loss, gain, damping = trial, trial_loss, 1 - trial_loss / loss, damping / 4
            if gain < 1e-4:
                break
        return problem.with_values(logs)

    def pruned(self, fit: Fit, worth: float) -> Fit:
        """Ties, one by one, each constant that takes less than `worth` off the sum of the errors."""
        problem = _Unknowns(self, fit)
        logs, spread = problem.start, np.linalg.inv(problem.linearised(problem.start)[0])
        ties, tied = problem.ties, []
        left = list(range(len(ties)))
        while left:
            gaps = ties[left] @ logs - problem.fixed_usual[left]
            freedom = ((ties[left] @ spread) * ties[left]).sum(axis=1)
            costs = gaps**2 / (2 * freedom * _ROBUST_SCALE)
            if costs[best := int(costs.argmin())] > worth:
                break
            # The other constants make up for it, as far as a linear model can tell.
            shift = spread @ ties[left[best]]
            logs = logs - shift * gaps[best] / freedom[best]
            spread = spread - np.outer(shift, shift) / freedom[best]
            tied.append(problem.own[left.pop(best)])
        fit = problem.with_values(np.clip(logs, problem.least, problem.most))
        families = {
            family: {name: value for name, value in own.items() if (family, name) not in tied}
            for family, own in fit.families.items()
        }
        return replace(fit, families=families)


class _Unknowns:
    """The constants that may move, as one vector of logarithms."""

    def __init__(self, search: ConstantSearch, fit: Fit) -> None:
        self._errors, self._fit = search.errors, fit
        names = np.array([family.name for family in search.families])
        self.own = [
            (str(family), name)
            for family in np.unique(names)
            for name in fit.families[family]
            if name in search.of_family
        ]
        usual = [(_USUAL, name) for name in search.of_family if search.moves_usual]
        self._slots: list[Slot] = [*((_CHIP, name) for name in search.of_chip), *usual, *self.own]
        self.least, self.most = np.log(
            [(search.of_chip | search.of_family)[name][:2] for _, name in self._slots]
        ).T
        values = {_CHIP: vars(fit.chip), _USUAL: vars(fit.usual)} | fit.families
        self.start = np.clip(
            np.log([values[whose][name] for whose, name in self._slots]), self.least, self.most
        )

        self._rows = []
        for whose, name in self._slots:
            having = [family for family, constant in self.own if constant == name]
            self._rows.append(
                np.flatnonzero(~np.isin(names, having) if whose in (_CHIP, _USUAL) else names == whose)
            )
        # `ties` times the vector, less `fixed_usual`, is how far each own constant is from the usual.
        count = len(self._slots)
        self.ties = np.eye(count)[count - len(self.own) :]
        self.fixed_usual = np.zeros(len(self.own))
        by_name = {family.name: family for family in search.families}
        for row, (whose, name) in enumerate(self.own):
            if search.moves_usual:
                self.ties[row, self._slots.index((_USUAL, name))] = -1
            else:
                self.fixed_usual[row] = np.log(
                    max(getattr(fit.usual_for(by_name[whose]), name), search.of_family[name].least)
                )
        shared = np.eye(count)[: count - len(self.own)]
        self._pulls = np.vstack([_PULL_TO_USUAL * self.ties, _PULL_TO_START * shared])
        self._pulled_to = np.concatenate(
            [_PULL_TO_USUAL * self.fixed_usual, _PULL_TO_START * shared @ self.start]
        )

    def with_values(self, logs: np.ndarray) -> Fit:
        fit = self._fit
        values: dict[str, dict[str, float]] = {_CHIP: {}, _USUAL: {}}
        values |= {name: dict(own) for name, own in fit.families.items()}
        for (whose, name), value in zip(self._slots, np.exp(logs).tolist(), strict=True):
            values[whose][name] = value
        chip, usual = replace(fit.chip, **values.pop(_CHIP)), replace(fit.usual, **values.pop(_USUAL))
        return replace(fit, chip=chip, usual=usual, families=values)

    def loss(self, logs: np.ndarray) -> float:
        errors, pulls = self._errors(self.with_values(logs)), self._pulls @ logs - self._pulled_to
        return _ROBUST_SCALE * (np.hypot(errors, _ROBUST_SCALE) - _ROBUST_SCALE).sum() + pulls @ pulls / 2

    def linearised(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the loss's Gauss–Newton Hessian and its gradient."""
        errors = self._errors(self.with_values(logs))
        matrix = np.zeros((len(logs), len(errors)))
        # A row depends on one family, so the same constant of every family is nudged at once.
        for name in dict.fromkeys(name for _, name in self._slots):
            chosen = np.array([slot[1] == name for slot in self._slots])
            slopes = (self._errors(self.with_values(logs + _STEP * chosen)) - errors) / _STEP
            for place in np.flatnonzero(chosen):
                matrix[place, self._rows[place]] = slopes[self._rows[place]]
        weighted = matrix * (_ROBUST_SCALE / np.hypot(errors, _ROBUST_SCALE))
        hessian = weighted @ matrix.T + self._pulls.T @ self._pulls
        return hessian, weighted @ errors + self._pulls.T @ (self._pulls @ logs - self._pulled_to)
