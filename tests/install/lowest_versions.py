"""Prints constraints that hold every dependency at the lowest version that pyproject.toml allows."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
EXTRAS = [each for name, extra in PROJECT["optional-dependencies"].items() if name != "dev" for each in extra]
REQUIREMENTS = [Requirement(each) for each in PROJECT["dependencies"] + EXTRAS]


def lowest_version(requirement):
    (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return bound


if __name__ == "__main__":
    for requirement in REQUIREMENTS:
        print(f"{requirement.name}=={lowest_version(requirement)}")
