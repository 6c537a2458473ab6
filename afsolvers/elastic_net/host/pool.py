"""One target's working set of dense columns, kept from round to round with its Gram matrix."""

import numpy as np

from ...samples.matrices import HOST, product
from ..model.design import Centres, Columns, DenseDesign


class Pool:
    """Columns are centred, weighted and held as rows. Only new ones are read and multiplied."""

    def __init__(self, design: DenseDesign, centres: Centres, y: np.ndarray) -> None:
        self.design, self.centres, self.y = design, centres, y
        self.features, self.store = np.empty(0, np.intp), np.empty((0, design.n))
        self.products = np.empty((0, 0))  # of the first rows

    @property
    def rows(self) -> np.ndarray:
        return self.store[: len(self.features)]

    def hold(self, wanted: np.ndarray) -> np.ndarray:
        """Take in the features of a mask, and drop all others. Returns them in their order here."""
        stays, wanted = wanted[self.features], wanted.copy()
        wanted[self.features] = False
        new, count = wanted.nonzero()[0], int(np.count_nonzero(stays))
        if count < len(stays):  # the last rows fill the holes
            order, holes = np.arange(count), (~stays[:count]).nonzero()[0]
            order[holes] = count + stays[count:].nonzero()[0]
            self.store[holes], self.features = self.store[order[holes]], self.features[order]
            known = order if len(self.products) == len(stays) else order[:0]
            self.products = self.products.take(known, 0).take(known, 1)
        if (size := count + len(new)) > len(self.store):
            store = np.empty((min(2 * size, self.design.p), self.design.n))
            store[:count], self.store = self.rows, store
        self.design.gather(new, self.centres, self.store[count:size])
        self.features = np.concatenate([self.features, new])
        return self.features

    def gram(self) -> np.ndarray:
        old, size = len(self.products), len(self.rows)
        if old < size:
            whole, new = np.empty((size, size)), self.rows[old:]
            whole[:old, :old] = self.products
            whole[old:, old:] = product(HOST, new, new, tb=True)
            if old:
                whole[old:, :old] = across = product(HOST, new, self.rows[:old], tb=True)
                whole[:old, old:] = across.T
            self.products = whole
        return self.products

    def held(self) -> Columns:
        return Columns.of_rows(self.rows, self.y[None])

    def residuals(self, coefs: np.ndarray) -> np.ndarray:
        return self.y - product(HOST, coefs, self.rows)
