"""Fail if modules import each other in a circle, counting imports inside functions and those only for types."""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("hookspecs", "harness_core", "plugins_builtin", cache_dir=None)
try:
    TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in graph.modules}).prepare()
except CycleError as error:
    sys.exit("These modules import each other in a circle: " + " -> ".join(reversed(error.args[1])))
