"""Redraws figures/ by running the Python of each page that shows one: python docs/make_figures.py"""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib
from matplotlib import pyplot
from PIL import Image

DOCS = Path(__file__).resolve().parent


def draw(page: Path) -> None:
    """The page's k-th figure becomes figures/PAGE-k.png, in few colours to keep it small."""
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    exec(compile("\n".join(blocks), str(page), "exec"), {})
    for position, number in enumerate(pyplot.get_fignums(), 1):
        drawing = io.BytesIO()
        pyplot.figure(number).savefig(drawing, dpi=90)
        image = Image.open(drawing).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        image.save(DOCS / "figures" / f"{page.stem}-{position}.png", optimize=True)
    pyplot.close("all")


if __name__ == "__main__":
    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(DOCS.parent / "examples", "examples")
        for found in sorted(DOCS.rglob("*.md")):
            if f"figures/{found.stem}-1.png" in found.read_text("utf-8"):
                draw(found)
