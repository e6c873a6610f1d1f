"""demo: the three commands, for real, on a simulator of their own."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from tpuctl.cli.invocation import Invocation, of

app = typer.Typer()


@app.command(rich_help_panel="Rehearsal")
def demo(
    context: typer.Context,
    size: Annotated[str, typer.Option(metavar="SIZE", help="The slice to rehearse on.")] = "v5p-16",
    keep: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep the model and its plot here.")
    ] = None,
) -> None:
    """See up, run and down on the simulator, with real training. It needs no account."""
    from tpuctl.rehearsal.sandbox import require_training, sandbox

    it = of(context)
    require_training()
    it.ui.note(
        "A rehearsal: Google Cloud is simulated, and the training is real, on this CPU.", "magenta"
    )
    with sandbox(it.settings) as settings:

        def play(story: str, *words: str) -> None:
            it.ui.note(f"\n# {story}", "dim")
            it.ui.note(f"$ tpuctl --sim {shlex.join(words)}", "bold cyan")
            if code := it.rerun(
                ["--sim", *words, "-y"], Invocation(settings, announce_simulation=False)
            ):
                it.ui.note("The demo has stopped, and is removing its simulator.")
                raise typer.Exit(code)

        outputs = ("--to", str(keep.absolute())) if keep else ()
        play(
            "A slice, a controller and a bucket.",
            "up",
            "--zone",
            "us-central1-f",
            "--size",
            size,
            "--spot",
        )
        play("One ResNet, trained on all hosts at once.", "run", "resnet", *outputs)
        metrics = keep / "metrics.json" if keep else next(settings.folder.rglob("metrics.json"))
        accuracy = json.loads(metrics.read_text())["accuracy"]
        play("Back to a zero bill.", "down")
    left = (
        f"Its outputs are in {keep}." if keep else "Nothing is left; --keep FOLDER keeps the model."
    )
    it.ui.say(f"\nThe model read {accuracy:.1%} of the held-out digits. {left}", "bold")
    it.ui.result({"simulated": True, "accuracy": accuracy, "outputs": keep})
