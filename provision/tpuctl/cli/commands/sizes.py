"""sizes: the built-in catalog. It needs no account."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpuctl.cli.invocation import of

if TYPE_CHECKING:
    from tpuctl.catalog.prices import Offer


def sizes(
    context: typer.Context,
    which: Annotated[
        str | None, typer.Argument(metavar="SIZE", help="One size, or a generation such as v5e.")
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Include the large sizes that are not powers of two.")
    ] = False,
) -> None:
    """List the TPU sizes, with their prices and zones."""
    from tpuctl import units
    from tpuctl.catalog.prices import offers
    from tpuctl.cli.output.ui import table

    ui, found = of(context).ui, offers(which)
    shown = [o for o in found if every or len(found) == 1 or o.chips.bit_count() == 1]
    rows = [
        (o.name, str(o.chips), str(o.hosts), units.dollars(o.hourly_price), o.runtime)
        for o in shown
    ]
    table(ui, ("SIZE", "CHIPS", "HOSTS", "PER HOUR", "RUNTIME"), rows, right=(1, 2, 3))
    ui.say()
    for names, zones in _zones(shown).items():
        ui.say(f"{names}: {' '.join(zones)}")
    if not ui.as_json:
        ui.note(
            f"\nOn-demand list prices as of {found[0].prices_as_of}, in the cheapest region.", "dim"
        )
        ui.note("These zones are from Google's docs. `up` checks them with the API.", "dim")
        if any(offer.generation == "v5e" for offer in shown):
            ui.note("v5litepod is the API's name for v5e; you can also write v5e-8.", "dim")
        if len(shown) < len(found):
            ui.note(f"--all shows {len(found) - len(shown)} more sizes.", "dim")
    ui.result(found)


def _zones(shown: "list[Offer]") -> dict[str, tuple[str, ...]]:
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for offer in shown:
        groups.setdefault((offer.generation, offer.zones), []).append(offer.name)
    return {
        names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}": zones
        for (_, zones), names in groups.items()
    }
