"""Pictures of text for the applications that read it. Each folder is drawn once, and kept in the cache."""

import random
import string
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from applications.texts import sentences
from benchmarks.models import cached

# Width and height, and the size of the letters: labels, screenshots and pages.
PAGES = [(480, 120, 28), (640, 480, 30), (360, 640, 22), (1280, 720, 40), (900, 260, 26), (850, 1100, 34)]
CAPTCHAS = 200


def _draw_pages(folder: Path) -> None:
    folder.mkdir()
    for number, (width, height, size) in enumerate(PAGES):
        page = Image.new("RGB", (width, height), "ivory")
        lines = textwrap.wrap(" ".join(sentences()[20 * number :][:20]), int(1.7 * width / size))
        for top, line in zip(range(size, height - 2 * size, 2 * size), lines, strict=False):
            ImageDraw.Draw(page).text((size, top), line, "black", ImageFont.load_default(size))
        page.rotate(number % 3 - 1, Image.Resampling.BICUBIC, fillcolor="ivory").save(
            folder / f"{number}.png"
        )


def _draw_captchas(folder: Path) -> None:
    folder.mkdir()
    chance = random.Random(0)
    for number in range(CAPTCHAS):
        text = chance.choices(string.ascii_lowercase + string.digits, k=chance.randint(4, 7))
        size = chance.randint(24, 44)
        picture = Image.new("RGB", (size * (len(text) + 1) * 3 // 4, size * 3 // 2), "white")
        pen = ImageDraw.Draw(picture)
        for index, letter in enumerate(text):
            corner = (size * (index + 0.5) * 0.75, chance.uniform(0, size / 4))
            colour = tuple(chance.choices(range(140), k=3))
            pen.text(corner, letter, colour, ImageFont.load_default(size))
        for _ in range(2):
            pen.line([(x, chance.randrange(picture.height)) for x in (0, picture.width)], "grey")
        picture.save(folder / f"{number:03}.png")


def pages() -> Path:
    return cached("applications.pages", _draw_pages)


def captchas() -> Path:
    return cached("applications.captchas", _draw_captchas)
