"""What an install brings is what the source imports."""

import ast
import re
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.install.lowest_versions import REQUIREMENTS, lowest_version

ROOT = Path(__file__).parents[2]
SOURCES = sorted(ROOT.glob("mocl_dist/**/*.py"))
DECLARED = {canonicalize_name(each.name): each for each in REQUIREMENTS}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_that_is_imported_is_declared():
    modules = {name.partition(".")[0] for path in SOURCES for name in imports(path)}
    modules -= {*sys.stdlib_module_names, "mocl_dist"}
    providers = packages_distributions()
    assert "torch" in modules
    assert {
        module for module in modules if not DECLARED.keys() & map(canonicalize_name, providers[module])
    } == set()


def test_every_dependency_has_a_lower_bound_that_the_pinned_version_meets():
    pins = re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pinned = {canonicalize_name(name): Version(number) for name, number in pins}
    assert all(map(lowest_version, REQUIREMENTS))
    assert [
        name for name, each in DECLARED.items() if name in pinned and pinned[name] not in each.specifier
    ] == []


def test_rays_private_names_are_in_one_file_and_no_untested_release_is_allowed():
    def uses_private(path):
        return any(re.match(r"ray\b.*\._", name) for name in imports(path)) or re.search(
            r"\b(ray|tune)(\.\w+)*\._", path.read_text()
        )

    assert [path.name for path in SOURCES if uses_private(path)] == ["ray_internals.py"]
    tested, allowed = Version(version("ray")), DECLARED["ray"].specifier
    assert tested in allowed and f"{tested.major}.{tested.minor + 1}" not in allowed
