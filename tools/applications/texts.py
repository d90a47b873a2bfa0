"""English prose that every Python has: the language reference that help() shows."""

import random
import re
from pydoc_data.topics import topics


def paragraphs() -> list[str]:
    """Of 8 to about 200 words, in a fixed but shuffled order."""
    blocks = {block for text in topics.values() for block in text.split("\n\n")}
    # Code and tables are indented or drawn with signs.
    prose = [" ".join(block.split()) for block in blocks if re.fullmatch(r"[A-Z][^|=+>]*\.\s*", block)]
    found = sorted({text for text in prose if 8 <= len(text.split()) <= 200})
    random.Random(0).shuffle(found)
    return found


def sentences() -> list[str]:
    """Those that have plain words only, and can be spoken."""
    parts = (part for text in paragraphs() for part in re.split(r"(?<=\.) ", text))
    return [part for part in parts if re.fullmatch(r"[A-Z][A-Za-z ,]{15,200}\.", part)]


def batches(texts: list[str], sizes: list[int]) -> list[list[str]]:
    remaining = iter(texts)
    return [[next(remaining) for _ in range(size)] for size in sizes]


def queries_and_documents() -> list[list[str]]:
    """What a search service embeds: single sentences, and batches of paragraphs."""
    return batches(sentences(), [1] * 100) + batches(paragraphs(), [2, 5, 8, 16, 32])
