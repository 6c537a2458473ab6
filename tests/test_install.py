"""Places where the library is installed: read-only, upgraded in place, or in a container."""

import os
import subprocess
import sys

import pytest

from afsolvers_backends.host_memory import container_limits

CALLER = """
from afsolvers_backends import jit
from callee import value

@jit()
def caller():
    return value()

print(caller(), sum(caller.stats.cache_hits.values()))
"""


def run_with_callee(folder, value, **variables):
    """The value that compiled code returns, and whether that code came from the cache."""
    callee = f"from numba import njit\nvalue = njit(lambda: {value})\n"
    (folder / "callee.py").write_text(callee)
    if not (folder / "caller.py").exists():
        (folder / "caller.py").write_text(CALLER)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command = [sys.executable, "-B", "-c", "import caller"]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


def test_compiled_code_is_cached_until_anything_that_it_calls_changes(tmp_path):
    results = [run_with_callee(tmp_path, value) for value in (1, 1, 2)]
    assert results == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_compiled_code_runs_where_nothing_is_writable(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # not even root can make a folder in a file
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run_with_callee(tmp_path, 1, **homes) == ["1", "0"]


@pytest.mark.parametrize(
    ("groups", "files", "want"),
    [
        ("0::/", {"memory.max": "1000\n"}, [1000]),
        ("0::/job/step", {"job/memory.max": "2000", "job/step/memory.max": "max"}, [2000]),
        ("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "3000"}, [3000]),
        ("0::/", {}, []),
    ],
)
def test_a_containers_memory_limit_is_seen(tmp_path, groups, files, want):
    assert not list(container_limits(tmp_path))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(container_limits(tmp_path)) == want
