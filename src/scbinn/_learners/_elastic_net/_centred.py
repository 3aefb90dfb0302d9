"""A matrix with an intercept, whose columns are centred on each fit's cases. That keeps it apart from the weights."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .._matrix import Matrix

_N_AXES = 16
_N_POWERS = 2
_MIN_VARIANCE = 1e-4


@dataclass(frozen=True)
class CentredDesign:
    """Some `columns` of a matrix, after a column of ones. Arrays are (rows x penalties x fits x scores).

    Attributes
    ----------
    matrix
        Of those columns alone.
    means
        (all columns x fits).
    axes, variances
        (columns x axes) of directions in which the cases vary most, and their variance along each.
    """

    matrix: Matrix
    columns: Tensor
    means: Tensor
    axes: Tensor
    variances: Tensor

    @classmethod
    def of(cls, matrix: Matrix, shares: Tensor) -> Self:
        """Centre all columns, given (cases x fits) of shares."""
        columns = torch.arange(matrix.shape[1])
        means = matrix.rmatmat(shares)
        return cls(matrix, columns, means, torch.zeros(len(columns), 0), torch.zeros(0))

    def among(self, columns: Tensor) -> Self:
        """Go from all columns to some."""
        return replace(self, matrix=self.matrix.among(columns), columns=columns)

    def with_axes(self, shares: Tensor) -> Self:
        """Find the last fit's first principal axes, roughly, by subspace iteration."""
        n_axes = min(_N_AXES, len(self.columns))
        product = torch.randn(len(self.columns), n_axes, generator=torch.Generator().manual_seed(0))
        for _ in range(_N_POWERS):
            basis = torch.linalg.qr(product).Q
            scores = self.matrix.matmat(basis) - self.means[:, -1] @ basis
            product = self.matrix.rmatmat(shares[:, -1:] * scores)
        # Nyström's approximation of the covariance is `root @ root.T`.
        values, vectors = torch.linalg.eigh(basis.T @ product)
        root = product @ vectors * values.rsqrt().where(values > _MIN_VARIANCE, 0)
        axes, sds, _ = torch.linalg.svd(root, full_matrices=False)
        return replace(self, axes=axes, variances=sds.square())

    def times(self, parameters: Tensor) -> Tensor:
        """Return the scores."""
        scores = self.matrix.matmat(parameters[1:])
        return scores.add_(self.intercepts(parameters))

    def transposed_times(self, by_case: Tensor) -> Tensor:
        """Return the gradient at the parameters, given that at the scores."""
        totals = by_case.sum(dim=0, keepdim=True)
        products = self.matrix.rmatmat(by_case)
        return torch.cat([totals, products - self._means * totals])

    def intercepts(self, parameters: Tensor) -> Tensor:
        """Return the scores where the matrix, before centring, is zero."""
        return parameters[0] - (self._means * parameters[1:]).sum(dim=0)

    def adopt(self, by_parameter: Tensor, other: Self) -> Tensor:
        """Rearrange from another's columns to these, with zeros for the new ones."""
        of_all = by_parameter.new_zeros(len(self.means), *by_parameter.shape[1:])
        of_all[other.columns] = by_parameter[1:]
        return torch.cat([by_parameter[:1], of_all[self.columns]])

    def precondition(self, gradient: Tensor, curvature: Tensor, ridge: Tensor) -> Tensor:
        """Divide by a rough Hessian, `curvature * covariance + ridge`. Without axes, variances count as 1."""
        rest = max(float(self.variances[-1]), _MIN_VARIANCE) if len(self.variances) else 1.0  # off the axes
        elsewhere = 1 / (curvature * rest + ridge)
        step = gradient * elsewhere
        step[:1] = gradient[:1] / curvature
        if len(self.variances):
            on_axes = 1 / (curvature * self.variances.clamp(min=rest)[:, None, None, None] + ridge)
            coordinates = torch.tensordot(self.axes.T, gradient[1:], dims=1)
            step[1:] += torch.tensordot(self.axes, coordinates * (on_axes - elsewhere), dims=1)
        return step

    @property
    def _means(self) -> Tensor:
        means = self.means if len(self.columns) == len(self.means) else self.means[self.columns]
        return means[:, None, :, None]
