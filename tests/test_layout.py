"""Holds each package to the imports that its docstring allows, in a last paragraph that begins `May import:`."""

import ast
import graphlib
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["state", "models", "streams", "ops"]
OUTSIDE_WORLD = {"time", "datetime", "socket", "asyncio", "confluent_kafka", "faust", "pymilvus"}


def dotted(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {dotted(path): path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("*.py"))}
PACKAGES = [name for name, path in MODULES.items() if path.name == "__init__.py"]


def within(name, package):
    return name == package or name.startswith(f"{package}.")


@cache
def syntax(module):
    return ast.parse(MODULES[module].read_text())


def imports(module):
    """Every name that it imports, in functions and under TYPE_CHECKING too."""
    for node in ast.walk(syntax(module)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def our_imports(package):
    """Pairs of a module in the package and one of our modules that it imports."""
    for module in MODULES:
        for name in imports(module) if within(module, package) else ():
            if name.startswith("freshrecall."):
                name = name.removeprefix("freshrecall.")
                yield module, name if name in MODULES else name.rpartition(".")[0]


def allowed_imports(package):
    """The prefixes in its `May import` paragraph, or None if it has none."""
    paragraph = " ".join((ast.get_docstring(syntax(package)) or "").split("\n\n")[-1].split())
    if match := re.fullmatch(r"May import: (.+)\.", paragraph):
        return [] if match[1] == "nothing of ours" else match[1].split(", ")
    return None


ROOMS = {package: allowed for package in PACKAGES if (allowed := allowed_imports(package)) is not None}


def unit_of(module):
    """Its room. A file that lies beside subfolders, such as `streams/clock.py`, is a unit by itself."""
    package = dotted(MODULES[module].parent)
    has_subfolders = any(other.startswith(f"{package}.") for other in PACKAGES)
    return module if has_subfolders else package


@pytest.mark.parametrize("folder", FOLDERS[:-1])
def test_imports_go_one_way(folder):
    above = FOLDERS[FOLDERS.index(folder) + 1 :]
    found = list(our_imports(folder))
    assert found
    assert [pair for pair in found if pair[1].partition(".")[0] in above] == []


def test_models_have_no_network_and_no_clock():
    found = [(module, name) for module in MODULES if within(module, "models") for name in imports(module)]
    assert found
    assert [
        pair for pair in found if pair[1].partition(".")[0] in OUTSIDE_WORLD and pair[0] != "models.order"
    ] == []  # it reads dates


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_package_is_only_a_docstring_that_says_what_it_may_import(folder):
    packages = {dotted(path.parent) for module, path in MODULES.items() if within(module, folder)}
    assert packages - ROOMS.keys() == set()
    assert [package for package in packages if len(syntax(package).body) > 1] == []


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_imports_only_what_it_says(room):
    allowed = [room, *ROOMS[room]]
    assert [prefix for prefix in allowed if prefix not in MODULES] == []
    assert [pair for pair in our_imports(room) if not any(within(pair[1], prefix) for prefix in allowed)] == []


def test_the_rooms_form_no_cycle():
    needs = defaultdict(set)
    for room in ROOMS:
        for module, imported in our_imports(room):
            needs[unit_of(module)] |= {unit_of(imported)} - {unit_of(module)}
    order = list(graphlib.TopologicalSorter(needs).static_order())  # its CycleError names the cycle
    assert order.index("streams.wire") < order.index("streams.intake") < order.index("ops.commands")
