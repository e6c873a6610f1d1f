"""Contracts that import-linter does not have: an allow-list, and a ban on module cycles."""

import graphlib
import sys

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class StandardLibraryAnd(Contract):
    """`package` may import itself, the standard library, and the `allowed` packages."""

    package = fields.StringField()
    allowed = fields.ListField(subfield=fields.StringField(), default=[])

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        permitted = (self.package, *self.allowed, *sys.stdlib_module_names)
        prefixes = tuple(f"{name}." for name in permitted)
        strays = [
            f"{module} -> {imported}"
            for module in sorted({self.package, *graph.find_descendants(self.package)})
            for imported in sorted(graph.find_modules_directly_imported_by(module))
            if not f"{imported}.".startswith(prefixes)
        ]
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for stray in check.metadata["strays"]:
            output.print_error(stray)


class NoCycles(Contract):
    """No modules of `package` import each other in a cycle, even in functions or for typing.

    The built-in `acyclic_siblings` would also forbid two sub-packages to use each other's modules.
    The package's own `__init__` is left out: it names the public API for type checkers only.
    """

    package = fields.StringField()

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        modules = sorted(graph.find_descendants(str(self.package)))
        imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" -> ".join(reversed(check.metadata["cycle"])))
