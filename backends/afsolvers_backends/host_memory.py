"""How much memory this process may have."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def container_limits(root: Path = Path("/")) -> Iterator[int]:
    """The limits in bytes of the process's control groups (versions 1 and 2) and their parents."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = PurePosixPath(path.lstrip("/"))
        # A container may see its own group at the top, under none of the folders in `path`.
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # absent, or "max"
                yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


@cache
def host_memory() -> int:
    """Bytes of physical memory, or a container's lower limit. Windows counts as unlimited."""
    if sys.platform == "win32":
        return sys.maxsize
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *container_limits()])
