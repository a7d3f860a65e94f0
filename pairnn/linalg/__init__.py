"""Linear algebra on pair tensors, as `torch.linalg`. Half precision is computed in float32."""

from ._decompositions import eigh, qr, svd
from ._norm import vector_norm
from ._solvers import cholesky, inv, solve

__all__ = ["cholesky", "eigh", "inv", "qr", "solve", "svd", "vector_norm"]
