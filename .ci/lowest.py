"""Prints pip requirements that pin pyproject.toml's lowest versions, with some extras'."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [line for name in sys.argv[1:] for line in project["optional-dependencies"][name]]
print(*(line.replace(">=", "==") for line in project["dependencies"] + extras), sep="\n")
