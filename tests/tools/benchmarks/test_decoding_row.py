"""The row `decoding` of tools/bench, without its other engines."""

import sys

import pytest

from benchmarks.decoding import STEPS, Engine, Speeds, decoding_line, decoding_row, onnx_engine, open_engine
from benchmarks.decoding_session import GENAI, OURS
from tiny_decoder import HEAD_SIZE, KEY_HEADS, LAYERS, VOCABULARY, WIDTH, OrtDecoder, save_folder


def test_the_timed_steps_are_greedy_decoding(tmp_path):
    with open_engine(OURS, save_folder(tmp_path), 1, sys.executable) as (_, ask):
        answer = ask([1, 2, 3], 10, 0.01)
    assert answer["tokens"] == OrtDecoder().greedy([1, 2, 3], 11)
    assert min(answer["prompt"], answer["decoding"]) > 0


def test_a_token_reads_the_products_weights_and_the_caches(tmp_path):
    engine, _ = onnx_engine(save_folder(tmp_path))
    weights = WIDTH * (LAYERS * (2 * WIDTH + 2 * KEY_HEADS * HEAD_SIZE) + VOCABULARY)
    assert engine.weight_bytes == weights * (4 + 32 / 32) / 8
    assert engine.cache_bytes == 2 * LAYERS * KEY_HEADS * HEAD_SIZE * 4


def test_the_table_has_ratios_within_rounds_and_tells_a_miss(tmp_path):
    speeds = {OURS: Speeds([20, 40, 90], [100, 120, 240]), GENAI: Speeds([10, 20, 30], [100, 100, 200])}
    row = decoding_row(GENAI, 128, speeds, Engine(tmp_path, 10**7, 1000), 4e9)
    assert row["bytes"] == pytest.approx(1e7 + 1000 * sum(range(129, 129 + STEPS)) / STEPS)
    assert (
        decoding_line(row)
        == f"| 128 | {GENAI} | 20 | 100 | 10 | 25% | 2.00 | 1.20 | 1.3, missed for decoding |"
    )
