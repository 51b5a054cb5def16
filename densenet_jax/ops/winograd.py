"""The matrices of Winograd's method for a kernel of 3.

Take a group of m values and the kernel's 3 as the coefficients of two polynomials. Their
convolution is the product of these polynomials, which has m + 2 coefficients. The product is known
once its values at m + 2 points are known, and those take m + 2 multiplications in place of 3m.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

POINTS = (0, 1, -1, 0.5, -2)  # A group of m uses the first m + 1 of these, and then infinity.


def evaluation_matrix(group: int, coefficients: int) -> np.ndarray:
    """Make the matrix that takes a polynomial's coefficients to its values at the points.

    Args:
        group: The number m of values in a group.
        coefficients: How many coefficients the polynomial has.

    Returns:
        [group + 2, coefficients]. The value at infinity is the highest coefficient.
    """
    finite = np.vander(POINTS[: group + 1], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


def interpolation_matrix(group: int) -> np.ndarray:
    """Make the matrix that takes the product's values at the points back to its coefficients.

    Args:
        group: The number m of values in a group.

    Returns:
        [group + 2, group + 2].
    """
    return np.linalg.inv(evaluation_matrix(group, group + 2))


def transform(matrix: np.ndarray, x: Array) -> Array:
    """Apply a small matrix along the first axis. XLA runs this faster than the sums written out.

    Args:
        matrix: [m, n].
        x: [n, ...].

    Returns:
        [m, ...].
    """
    return jnp.matmul(matrix.astype(np.float32), x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])
