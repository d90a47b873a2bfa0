"""GroupQueryAttention's caches, which a model writes in place under one schedule for many lengths."""

import numpy as np
import onnx
import onnxruntime
import pytest

import cuelight
from builders import parse_model

WORDS, KEY_HEADS = 50, 2
CACHES = {f"past_{name}{layer}": f"present_{name}{layer}" for layer in (0, 1) for name in "kv"}


def decoder(size=16, heads=6, attributes="", sinks=""):
    """Two layers, and the nodes with which onnxruntime-genai's builder finds the lengths."""
    random = np.random.default_rng(0)
    cache = f"float[batch,{KEY_HEADS},?,{size}]"
    layers = "".join(
        f"""qkv{layer} = MatMul(h{layer}, w{layer})
        h{layer + 1}, present_k{layer}, present_v{layer} = com.microsoft.GroupQueryAttention
            <num_heads={heads}, kv_num_heads={KEY_HEADS}, do_rotary=1 {attributes}>
            (qkv{layer}, , , past_k{layer}, past_v{layer}, last, total, cos, sin {sinks})
        """
        for layer in (0, 1)
    )
    graph = f"""(int64[batch,?] ids, int64[batch,?] mask, {", ".join(f"{cache} {name}" for name in CACHES)})
        => (float[batch,?,{WORDS}] logits, {", ".join(f"{cache} {name}" for name in CACHES.values())}) {{
        count = ReduceSum<keepdims=0>(mask, axes)  less = Sub(count, axes)  last = Cast<to=6>(less)
        shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to=6>(length)
        h0 = Gather(table, ids)  {layers}  logits = MatMul(h2, head) }}"""
    width, angles = heads * size, np.outer(np.arange(2200), 0.5 ** np.arange(size // 2))
    floats = {
        "table": random.standard_normal((WORDS, width)),
        "head": random.standard_normal((width, WORDS)) / width**0.5,
        "cos": np.cos(angles),
        "sin": np.sin(angles),
        **({"sinks": random.standard_normal(heads)} if sinks else {}),
        **{
            f"w{n}": random.normal(0, 1.3 / width**0.5, (width, width + 2 * KEY_HEADS * size)) for n in (0, 1)
        },
    }
    weights = {name: np.float32(values) for name, values in floats.items()}
    model = parse_model(graph, weights | {"axes": np.array([1]), "one": np.array(1)})
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model.SerializeToString()


def empty_caches(batch=1, rows=0, size=16):
    return {name: np.zeros((batch, KEY_HEADS, rows, size), np.float32) for name in CACHES}


def with_states(model, caches, **options):
    return cuelight.InferenceSession(
        model, states={name: (CACHES[name], caches[name]) for name in CACHES}, **options
    )


def feeds(steps, batch=1):
    """Each step is the tokens that there are, and how many are new."""
    random = np.random.default_rng(1)
    return [
        {"ids": random.integers(0, WORDS, (batch, new)), "mask": np.ones((batch, before + new), np.int64)}
        for before, new in steps
    ]


def generation(prompt, tokens):
    return [(0, prompt), *((prompt + token, 1) for token in range(tokens))]


def fed_back(session, all_feeds, caches):
    """Each step's logits, and the last caches."""
    logits = []
    for feed in all_feeds:
        own, *presents = session.run(None, feed | caches)
        caches = dict(zip(CACHES, presents, strict=True))
        logits.append(own)
    return logits, caches


def check_all_ways(tmp_path, model, all_feeds, caches, **options):
    """As states, fed back and observed, it has the same bits, which are near ONNX Runtime's."""
    stateful, plain = with_states(model, caches, **options), cuelight.InferenceSession(model, threads=1)
    logits = [stateful.run(None, feed)[0] for feed in all_feeds]
    ours = [*logits, *(stateful.states[name].read() for name in CACHES)]

    def results(session):
        own_logits, last = fed_back(session, all_feeds, caches)
        return [*own_logits, *last.values()]

    in_place = results(plain)
    with plain.record(tmp_path / "run.trace"):
        observed = results(plain)
    for own, *others, right in zip(
        ours, in_place, observed, results(onnxruntime.InferenceSession(model)), strict=True
    ):
        np.testing.assert_allclose(own, right, atol=1e-4)
        for other in others:
            np.testing.assert_array_equal(own, other)


VARIANTS = {
    "usual": {},
    "heads that fill vectors": {"size": 64, "heads": 2},
    "a large group": {"size": 80, "heads": 14},
    "a window": {"attributes": ", local_window_size=100"},
    "capped scores": {"attributes": ", softcap=1.5, scale=0.7"},
    "sinks": {"sinks": ", , , sinks"},
}


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_a_generation_across_chunks_and_blocks(tmp_path, variant):
    steps = [*generation(125, 6), (131, 120), *((length, 1) for length in range(251, 259))]
    check_all_ways(tmp_path, decoder(**variant), feeds(steps), empty_caches(size=variant.get("size", 16)))


@pytest.mark.parametrize(
    ("steps", "batch", "rows"),
    [
        (generation(2045, 6), 1, 0),
        (generation(1, 3), 3, 0),
        ([*generation(5, 4), (6, 1), (7, 2), (0, 3), (3, 1)], 1, 0),
        (generation(4, 3), 2, 20),
    ],
    ids=["past a bucket", "a batch", "going back", "a cache of a fixed size"],
)
def test_other_lengths(tmp_path, steps, batch, rows):
    check_all_ways(tmp_path, decoder(), feeds(steps, batch), empty_caches(batch, rows))


def test_samples_of_unequal_length(tmp_path):
    all_feeds = feeds(generation(6, 4), 2)
    for feed in all_feeds:
        feed["mask"][1, -2:] = 0
    model, caches = decoder(), empty_caches(2)
    session = with_states(model, caches)
    right, _ = fed_back(onnxruntime.InferenceSession(model), all_feeds, caches)
    for feed, logits in zip(all_feeds, right, strict=True):
        np.testing.assert_allclose(session.run(None, feed)[0][:, :4], logits[:, :4], atol=1e-4)


def test_on_a_worker(tmp_path):
    check_all_ways(tmp_path, decoder(), feeds(generation(5, 4)), empty_caches(), local_workers=1)


def test_tokens_share_one_schedule_of_one_launch(capfd):
    options = cuelight.SessionOptions()
    options.log_severity_level = 1
    session = with_states(decoder(), empty_caches(), sess_options=options)
    for feed in feeds(generation(3, 300)):
        session.run(None, feed)
    schedules = [line for line in capfd.readouterr().err.splitlines() if "new schedule" in line]
    assert len(schedules) == 2
    assert " in 1 launches" in schedules[1]


def test_a_failed_run_leaves_the_cache_as_it_was():
    # A position past the table of angles fails in the first layer, and a word past the other table before it.
    model, all_feeds = decoder(), feeds(generation(5, 3))
    session = with_states(model, empty_caches())
    right, caches = fed_back(cuelight.InferenceSession(model), all_feeds, empty_caches())
    for feed, logits in zip(all_feeds, right, strict=True):
        length = feed["mask"].shape[1] - feed["ids"].shape[1]
        for bad, cause in [
            (feed | {"ids": feed["ids"] + WORDS}, "Gather"),
            (feeds([(length, 2300)])[0], "is out of range"),
            (feeds([(length + 2, 1)])[0], "rows of the past"),
            (feeds([(1, 2300)])[0], "is out of range|rows of the past"),
        ]:
            with pytest.raises(cuelight.Error, match=cause):
                session.run(None, bad)
        np.testing.assert_array_equal(session.run(None, feed)[0], logits)
    for name in CACHES:
        np.testing.assert_array_equal(session.states[name].read(), caches[name])


@pytest.mark.parametrize("options", [{}, {"local_workers": 1}], ids=["here", "on a worker"])
def test_one_buffer_as_past_and_present(options):
    model, all_feeds, buffers = decoder(), feeds(generation(5, 4)), empty_caches(rows=12)
    right, caches = fed_back(onnxruntime.InferenceSession(model), all_feeds, empty_caches())
    session = cuelight.InferenceSession(model, **options)
    binding = session.io_binding()
    binding.bind_output("logits")
    for past, present in CACHES.items():
        buffers[past][:, :, -1] = 7
        value = cuelight.OrtValue.ortvalue_from_numpy(buffers[past])
        binding.bind_ortvalue_input(past, value)
        binding.bind_ortvalue_output(present, value)
    for feed, logits in zip(all_feeds, right, strict=True):
        for name, values in feed.items():
            binding.bind_cpu_input(name, values)
        session.run_with_iobinding(binding)
        np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], logits, atol=1e-4)
    for name in CACHES:
        np.testing.assert_allclose(buffers[name][:, :, :9], caches[name], atol=1e-4)
        # Only a run in place leaves the later rows alone.
        assert (buffers[name][:, :, -1] == (0 if options else 7)).all()
