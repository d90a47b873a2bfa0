"""The caches of decoders, which a model writes in place under one schedule for many lengths."""

from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest

import cuelight
from builders import parse_model
from sharded_models import FREE_LINKS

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


def concat_decoder(repeats=3, factor="factor = Identity(quarter)", has_operator=False):
    """As PyTorch exports one. `factor` scales the scores, and may depend on `length`."""
    random = np.random.default_rng(0)
    heads, cache = KEY_HEADS * repeats, f"float[batch,{KEY_HEADS},?,16]"

    def split(name, layer):
        return f"""{name}p{layer} = MatMul(h{layer}, w{name}{layer})
            {name}r{layer} = Reshape({name}p{layer}, by_head)
            {name}{layer} = Transpose<perm=[0,2,1,3]>({name}r{layer}) """

    def repeated(own):
        return f"""{own}copy = Concat<axis=-2>(past_{own})
            present_{own} = Concat<axis=-2>({f"past_{own}" if has_operator else f"{own}copy"}, {own})
            {own}u = Unsqueeze(present_{own}, two)  {own}e = Expand({own}u, repeats)
            {own}s = Shape<start=2>(present_{own})  {own}t = Concat<axis=0>(all_heads, {own}s)
            {own}all = Reshape({own}e, {own}t) """

    def attend(n):
        if has_operator:
            return f"o{n} = Attention(q{n}, present_k{n}, present_v{n}, open)"
        return f"""kt{n} = Transpose<perm=[0,1,3,2]>(k{n}all)  p{n} = MatMul(q{n}, kt{n})
        s{n} = Mul(p{n}, factor)
        m{n} = Add(s{n}, bias)  a{n} = Softmax(m{n})  o{n} = MatMul(a{n}, v{n}all)"""

    layers = "".join(
        f"""{split("q", n)} {split("k", n)} {split("v", n)} {repeated(f"k{n}")} {repeated(f"v{n}")}
        {attend(n)}
        t{n} = Transpose<perm=[0,2,1,3]>(o{n})  h{n + 1} = Reshape(t{n}, flat) """
        for n in (0, 1)
    )
    graph = f"""(int64[batch,?] ids, int64[batch,?] mask, {", ".join(f"{cache} {name}" for name in CACHES)})
        => (float[batch,?,{WORDS}] logits, {", ".join(f"{cache} {name}" for name in CACHES.values())}) {{
        past_shape = Shape(past_k0)  before = Gather(past_shape, second)
        ids_shape = Shape(ids)  added = Gather(ids_shape, one)  total = Add(before, added)
        length = Cast<to=1>(total)  {factor}
        positions = Range(before, total, one)  columns = Range(zero, total, one)
        rows = Unsqueeze(positions, axes)
        causal = LessOrEqual(columns, rows)  given = Cast<to=9>(mask)  wide = Unsqueeze(given, middle)
        open = And(causal, wide)  bias = Where(open, nothing, lowest)
        words = Gather(table, ids)  places = Gather(place_table, positions)  h0 = Add(words, places)
        {layers}  logits = MatMul(h2, head) }}"""
    width = heads * 16
    sizes = {"table": (WORDS, width), "place_table": (2200, width), "head": (width, WORDS)}
    sizes |= {
        f"w{name}{n}": (width, width if name == "q" else KEY_HEADS * 16) for name in "qkv" for n in (0, 1)
    }
    weights = {
        name: np.float32(random.normal(0, 1 if "table" in name else width**-0.5, size))
        for name, size in sizes.items()
    }
    weights |= {
        name: np.array(value, np.float32)
        for name, value in {"quarter": 0.25, "ten": 10, "nothing": 0, "lowest": -1e30}.items()
    }
    integers = {"zeros": [0], "far": [9999], "eight": [8]}
    integers |= {"zero": 0, "one": 1, "second": 2, "axes": [1], "two": [2], "middle": [1, 2]}
    integers |= {
        "by_head": [0, 0, -1, 16],
        "flat": [0, 0, -1],
        "repeats": [repeats, 1, 1],
        "all_heads": [0, heads],
    }
    return parse_model(
        graph, weights | {name: np.array(value) for name, value in integers.items()}, opset=23
    ).SerializeToString()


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


CONCAT_VARIANTS = {
    "groups": {},
    "the operator": {"has_operator": True},
    "no groups": {"repeats": 1},
    "a scale that follows the length": {"factor": "factor = Div(quarter, length)"},
    # Short lengths do not show it.
    "a size that changes later": {
        "factor": """some = Slice(past_k0, zeros, far, two, eight)  sizes = Shape(some)
            count = Gather(sizes, second)  real = Cast<to=1>(count)  factor = Mul(real, quarter)"""
    },
    "a scale that changes later": {"factor": "most = Max(length, ten)  factor = Reciprocal(most)"},
}


@pytest.mark.parametrize("variant", CONCAT_VARIANTS.values(), ids=CONCAT_VARIANTS)
@pytest.mark.parametrize("batch", [1, 2])
def test_the_concat_form(tmp_path, variant, batch):
    all_feeds = feeds([*generation(1, 12), (13, 240), *((length, 1) for length in range(253, 259))], batch)
    for feed in all_feeds[3:]:
        feed["mask"][-1, 1] = 0
    check_all_ways(tmp_path, concat_decoder(**variant), all_feeds, empty_caches(batch))


@pytest.mark.parametrize("options", [{}, {"local_workers": 1}, {"local_workers": 2}])
def test_the_concat_form_past_a_bucket(tmp_path, options):
    check_all_ways(tmp_path, concat_decoder(), feeds(generation(2045, 6)), empty_caches(), **options)


def test_the_concat_form_names_a_fault_and_keeps_its_caches():
    model, all_feeds = concat_decoder(), feeds(generation(2197, 4))
    session = with_states(model, empty_caches())
    right, caches = fed_back(cuelight.InferenceSession(model), all_feeds[:-1], empty_caches())
    session.run(None, all_feeds[0])
    for feed, logits in zip(all_feeds[1:], right[1:], strict=False):
        for bad, cause in [({"ids": feed["ids"] + WORDS}, "Gather"), ({"mask": feed["mask"][:, 1:]}, "And")]:
            with pytest.raises(cuelight.Error, match=cause):
                session.run(None, feed | bad)
        np.testing.assert_array_equal(session.run(None, feed)[0], logits)
    with pytest.raises(cuelight.Error, match="2200"):
        session.run(None, all_feeds[-1])
    for name in CACHES:
        np.testing.assert_array_equal(session.states[name].read(), caches[name])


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


@pytest.mark.parametrize("make", [decoder, concat_decoder])
def test_on_shards(tmp_path, make):
    options = {"local_workers": 2, "threads": 1, **FREE_LINKS}
    assert len(with_states(make(), empty_caches(), **options).parts()) == 2
    check_all_ways(tmp_path, make(), feeds(generation(5, 4)), empty_caches(), **options)


@pytest.mark.parametrize("make", [decoder, concat_decoder, partial(concat_decoder, has_operator=True)])
def test_tokens_share_one_schedule_of_one_launch(capfd, make):
    options = cuelight.SessionOptions()
    options.log_severity_level = 1
    session = with_states(make(), empty_caches(), sess_options=options)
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


@pytest.mark.parametrize("rows", [0, 1000], ids=["in place", "copied"])
@pytest.mark.parametrize("both_go_on", [False, True])
def test_copies_of_a_conversation_count_against_a_workers_cap(rows, both_go_on):
    attributes = ", sliding_window_cache=1, local_window_size=1000" if rows else ""
    session = with_states(
        decoder(attributes=attributes), empty_caches(rows=rows), local_workers=1, memory_cap=16 << 20
    )
    root = session.make_states()
    for feed in feeds([(length, 200) for length in range(0, 1000, 200)]):
        session.run(None, feed, states=root)
    copies, length = [], 1000

    def branch():
        nonlocal length
        for _ in range(40):  # Each holds half a MiB.
            copies.append(root.copy())
            for states in (copies[-1], root) if both_go_on else (copies[-1],):
                session.run(None, feeds([(length, 1)])[0], states=states)
            length += both_go_on

    with pytest.raises(cuelight.Error, match="memory cap"):
        branch()
    assert len(copies) > 10
    copies.clear()
    session.run(None, feeds([(length, 1)])[0], states=root)
