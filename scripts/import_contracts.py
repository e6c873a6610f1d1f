"""An allow-list for import-linter, whose own contracts can only name what is forbidden."""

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
