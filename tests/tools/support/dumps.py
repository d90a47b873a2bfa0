"""Configures dumps, and reads their folders."""

import csv
import json


def save_configuration(path, **dump):
    path.write_text(json.dumps({"dump": dump}))
    return path


def read_index(folder):
    """The lines of the one dump in `folder`, each with its `path`. They list all its tensor files."""
    (index,) = folder.glob("*/index.jsonl")
    lines = [json.loads(line) for line in index.read_bytes().splitlines()]
    for line in lines:
        line["path"] = (index.parent / line["file"]).resolve()
    assert sorted(line["path"] for line in lines) == sorted(folder.resolve().rglob("*.npy"))
    return lines


def read_statistics(folder):
    (table,) = folder.rglob("*.csv")
    with table.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, strict=True))
