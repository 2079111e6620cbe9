"""A kind of contract for import-linter, whose own kinds overlook a cycle through an __init__."""

import graphlib
from itertools import pairwise

from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    """No file leads back to itself."""

    def check(self, graph, verbose):
        imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
        (root,) = self.session_options["root_packages"]
        # The package loads any of its parts on demand.
        imports[root] = graph.modules - {root}
        for module in imports:
            # The compiled module is no file here, so it would pass for a name in the __init__.
            details = graph.get_import_details(importer=module, imported=root)
            if all("_core" in each["line_contents"] for each in details):
                imports[module].discard(root)
        cycles = []
        while True:
            try:
                graphlib.TopologicalSorter(imports).prepare()
                return ContractCheck(kept=not cycles, metadata={"cycles": cycles})
            except graphlib.CycleError as error:
                cycles.append(error.args[1][::-1])
                importer, imported = min(pairwise(cycles[-1]), key=lambda pair: len(pair[1]))
                imports[importer].remove(imported)

    def render_broken_contract(self, check):
        for cycle in check.metadata["cycles"]:
            output.print_error(" -> ".join(cycle), bold=False)
