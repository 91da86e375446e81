"""Print the lowest version that pyproject.toml allows of each dependency, as pip constraints."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
requirements = project["dependencies"]
for extra, more in project["optional-dependencies"].items():
    if extra not in ("dev", "bench"):
        requirements += more
for requirement in requirements:
    if not (floor := re.match(r"([\w.-]+)(?:\[.*\])?\s*>=\s*([\w.]+)", requirement)):
        sys.exit(f"{requirement} names no lowest version")
    print(f"{floor[1]}=={floor[2]}")
