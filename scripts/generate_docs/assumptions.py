"""docs/reference/assumptions.md, from the cases of the live check in tests/live."""

from live.cases import CASES
from scripts.generate_docs.markdown import code, page, table


def assumptions() -> str:
    # A case that runs on several clusters is named CASE/CLUSTER.
    cases = {case.name.partition("/")[0]: case for case in CASES}
    rows = [(code(name), case.claim, case.if_wrong) for name, case in sorted(cases.items())]
    return page(
        "Assumptions about Google Cloud",
        "tpuctl has never been run on Google Cloud, and Google's documentation does not settle "
        "these points. [`make live`](guarantees.md#what-has-not-been-tested) checks them in your "
        "project.",
        table(("Case", "Assumption", "If it is wrong"), rows),
    )
