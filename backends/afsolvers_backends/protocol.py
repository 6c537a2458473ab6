"""What a backend provides. `conformance.py` holds every adapter to these meanings."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .hardware import Hardware

type Array = Any
"""A non-empty float32 or float64 matrix on a device, always with two axes.

It has `shape` and a NumPy `dtype`. `+ - * /`, `< <= > >=` and unary minus work between arrays of
one dtype, broadcasting axes of length 1, and with Python numbers, which keep the dtype. A
comparison gives a mask for `where`. An augmented assignment may or may not work in place, so it is
only for arrays that the caller made. Arithmetic and sums pass NaN on; `max`, `maximum`, `minimum`
and `sign` need not.
"""

type Formula = Callable[..., tuple[Array, ...]]
"""`formula(xp, *operands)`: a module-level function from broadcasting arrays to a tuple of arrays.

It uses only operators, Python numbers and `xp`'s `where`, `maximum`, `minimum`, `sign`, `abs`,
`sqrt`, `exp`, `log` and `tanh`, and doesn't branch on an operand. The operands have one dtype. Some
may be Python numbers, if the formula treats them as it would arrays and never combines two of them.
"""


class DeviceError(RuntimeError):
    """A device is missing or unusable. The message gives the cause and the cure."""


class Backend(Protocol):
    """One device of one array library. Call its operations inside `activate()`."""

    name: str
    """The device string that selects exactly this device."""
    description: str
    """The hardware, in words."""
    is_gpu: bool
    """Whether `device="auto"` may move work here."""
    on_host: bool
    """Whether arrays are NumPy arrays: transfers are then free, and passes are threaded."""
    has_float64: bool
    hardware: Hardware

    def activate(self) -> AbstractContextManager[object]:
        """Make this the calling thread's device, and restore the previous one afterwards."""

    def free_memory(self) -> int:
        """Bytes that the device can still allocate, of which one array may take a third."""

    def upload(self, host: np.ndarray, dtype: DTypeLike) -> Array:
        """A host matrix of any real dtype and layout, as `dtype`. It may share the memory."""

    def download(self, *arrays: Array) -> list[np.ndarray]:
        """The arrays on the host. Only this and the factorizations wait for the device."""

    def locate(self, data: Any) -> str | None:
        """The device string of `data` if it is this library's own array, on any of its devices.

        Anything else gives None, as does an array that is best read as host memory.
        """

    def adopt(self, native: Any) -> Array:
        """The library's own array as an `Array` of the same dtype; a vector becomes a column."""

    def export(self, a: Array) -> Any:
        """An `Array` as the library's own array."""

    def evaluate(self, *arrays: Array) -> None:
        """Store the values of lazy expressions, so that they aren't computed again."""

    def full(self, shape: tuple[int, int], value: float, dtype: DTypeLike) -> Array:
        """A constant matrix."""

    def astype(self, a: Array, dtype: DTypeLike) -> Array:
        """The same values as `dtype`; possibly `a` itself."""

    def transpose(self, a: Array) -> Array:
        """Rows as columns."""

    def reshape(self, a: Array, shape: tuple[int, int]) -> Array:
        """The same values, read and written row by row."""

    def take(self, a: Array, index: slice | np.ndarray, axis: int) -> Array:
        """The rows (axis 0) or columns (axis 1) at a slice, or at a host vector of integers."""

    def put_rows(self, a: Array, start: int, rows: Array) -> Array:
        """`a` with `rows` from row `start` on. It may work in place, so `a` is used up."""

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        """The arrays joined along an axis."""

    def matmul(self, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
        """The matrix product, with `a` transposed if `ta` and `b` transposed if `tb`."""

    def rough_matmul(self, a: Array, b: Array, *, tb: bool = False) -> Array:
        """`matmul`, which may round float32 factors to 11 bits where that is faster."""

    def eigh(self, a: Array) -> tuple[Array, Array]:
        """A symmetric matrix's eigenvalues as an ascending row, and its eigenvectors as columns."""

    def cholesky(self, a: Array) -> Array:
        """The lower factor. Raises `LinAlgError` unless `a` is positive definite."""

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        """The x with `lower` x = b, or with the transpose of `lower` in its place."""

    def sum(self, a: Array, axis: int) -> Array:
        """Sums along an axis, which keeps length 1."""

    def max(self, a: Array, axis: int) -> Array:
        """The largest values along an axis, which keeps length 1."""

    def dots(self, a: Array, b: Array) -> Array:
        """The inner product of each column of `a` with the same column of `b`, as a row."""

    def fuse(self, formula: Formula) -> Callable[..., tuple[Array, ...]]:
        """`formula` as a function of its operands, whose results are evaluated.

        It is built once, and takes one kernel where the library can. Infinities and NaN don't warn.
        """

    def row_totals(self, formula: Formula, maxima: int = 0) -> Callable[..., tuple[Array, ...]]:
        """As `fuse`, but each result is summed along its rows, to a column. The last `maxima` give
        their largest values instead. All operands are arrays, and results have the first's shape.
        """

    def where(self, mask: Array, a: Array | float, b: Array | float) -> Array:
        """`a` where the mask holds, else `b`, broadcast. At least one of them is an array."""

    def maximum(self, a: Array, b: Array | float) -> Array:
        """The larger of each pair, broadcast."""

    def minimum(self, a: Array, b: Array | float) -> Array:
        """The smaller of each pair, broadcast."""

    def sign(self, a: Array) -> Array:
        """-1, 0 or 1."""

    def abs(self, a: Array) -> Array:
        """Magnitudes."""

    def sqrt(self, a: Array) -> Array:
        """Square roots."""

    def exp(self, a: Array) -> Array:
        """Exponentials."""

    def log(self, a: Array) -> Array:
        """Natural logarithms."""

    def tanh(self, a: Array) -> Array:
        """Hyperbolic tangents."""

    def top_rows(self, a: Array, keys: Array, count: int) -> Array:
        """At most `count` rows of `a`, by decreasing value in the column `keys`."""

    def histogram(self, a: Array, bins: int) -> Array:
        """For each column, a row of counts in equal bins of [-1, 1]. The end bins take the rest."""

    def interpolate(self, table: Array, a: Array) -> Array:
        """Column j of `a` mapped linearly through row j of `table`.

        The table holds values at the centres of two or more equal bins of [-1, 1], and is constant
        beyond the outer centres.
        """
