"""Runs `tpuctl demo` in tmux, and draws what the terminal then shows, for the README.

scripts/loopback-only .venv/bin/python scripts/draw_demo.py docs/images/demo.png
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text

COLUMNS, POINTS, LINE, MARGIN = 110, 15, 20, 18
FONTS = Path(matplotlib.get_data_path(), "fonts/ttf")


def screen() -> str:
    with tempfile.TemporaryDirectory() as folder:
        tmux = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket"]
        demo = shlex.join([str(Path(sys.executable).with_name("tpuctl")), "demo"])
        script = f"{demo}; {shlex.join(tmux)} set -g @code $? \\; wait-for -S done; sleep 60"
        size = ("-x", str(COLUMNS), "-y", "200")
        subprocess.run([*tmux, "new-session", "-d", *size, "-c", folder, script], check=True)
        try:
            subprocess.run([*tmux, "wait-for", "done"], check=True)
            shown = subprocess.check_output([*tmux, "capture-pane", "-p", "-e"], text=True)
            if int(subprocess.check_output([*tmux, "show", "-gv", "@code"])):
                raise SystemExit(f"The demo failed:\n{shown}")
            return shown.rstrip()
        finally:
            subprocess.run([*tmux, "kill-server"], check=False)


def draw(shown: str) -> Image.Image:
    plain, bold = (
        ImageFont.truetype(FONTS / f"DejaVuSansMono{weight}.ttf", POINTS)
        for weight in ("", "-Bold")
    )
    lines, console, cell = (
        Text.from_ansi(shown).split(allow_blank=True),
        Console(),
        plain.getlength("m"),
    )
    size = (round(COLUMNS * cell) + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN)
    picture = Image.new("RGB", size, MONOKAI.background_color)
    pen = ImageDraw.Draw(picture)
    for row, line in enumerate(lines):
        column = 0
        for text, style, _ in line.render(console):
            style = style or Style()
            colour = style.color.get_truecolor(MONOKAI) if style.color else MONOKAI.foreground_color
            fill = tuple(round(part * (0.6 if style.dim else 1)) for part in colour)
            place = (MARGIN + column * cell, MARGIN + row * LINE)
            pen.text(place, text, fill, bold if style.bold else plain)
            column += len(text)
    return picture.quantize(64)


if __name__ == "__main__":
    draw(screen()).save(sys.argv[1], optimize=True)
