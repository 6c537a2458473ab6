"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

type Tick = Callable[[int], object]


def silent(steps: int) -> None:
    """The `Tick` of a quiet fit."""


@contextmanager
def progress(verbose: bool, label: str, total: int | None, unit: str) -> Iterator[Tick]:
    """Yield a function that advances a bar by some steps; the bar shows only if `verbose`."""
    if not verbose:
        yield silent
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit) as bar:
        yield bar.update
