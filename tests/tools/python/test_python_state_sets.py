"""Many conversations with one session, last rows, and one buffer as past and present."""

import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import cuelight
from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from programs import failure, ort_session, run
from python_models import session_of
from tiny_decoder import CACHES, VOCABULARY, OrtDecoder, cache_of, decoder_model, step_feed

STATES = {past: (present, cache_of()) for past, present in CACHES.items()}
PLACES = {
    "here": {},
    "worker": {"local_workers": 1},
    "split": {"local_workers": 2},
    "replicated": {"local_workers": 2, "placement": "replicate"},
}


def decoder(accuracy_level=1, **options):
    model = decoder_model(accuracy_level=accuracy_level).SerializeToString()
    return cuelight.InferenceSession(model, states=STATES, **options)


@pytest.fixture(scope="module", params=PLACES)
def session(request):
    return decoder(**PLACES[request.param])


def steps_of(seed, count=40):
    """A prompt whose length depends on the seed, and then single tokens."""
    random = np.random.default_rng(seed)
    return [random.integers(0, VOCABULARY, length).tolist() for length in (1 + 9 * seed, *[1] * count)]


def stream(session, states, steps, past=0):
    for tokens in steps:
        yield session.run(None, step_feed(tokens, past), states=states)[0]
        past += len(tokens)


def alone(session, steps):
    return list(stream(session, session.make_states(), steps))


def test_a_set_gives_the_logits_of_ort(session):
    steps = steps_of(2, 150)
    ours = np.concatenate(alone(session, steps), axis=1)[0]
    assert relative_error([ours], [OrtDecoder().logits(np.concatenate(steps))]) <= TOLERANCE


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("accuracy_level", [1, 4])
def test_eight_interleaved_conversations_give_the_bits_of_eight_lone_ones(place, accuracy_level):
    session = decoder(accuracy_level, **PLACES[place])
    streams = [stream(session, session.make_states(), steps_of(seed)) for seed in range(8)]
    for seed, mixed in enumerate(zip(*zip(*streams, strict=True), strict=True)):
        assert same_bits(mixed, list(stream(decoder(accuracy_level), None, steps_of(seed))))


def test_threads_share_a_session(session):
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda seed: alone(session, steps_of(seed)), range(8)))
    assert all(same_bits(logits, alone(session, steps_of(seed))) for seed, logits in enumerate(together))


def test_a_copy_and_its_original_go_on_apart(session):
    start, endings = steps_of(1, 3), [steps_of(0, 9), steps_of(2, 9), steps_of(0, 9)[::-1]]
    original = session.make_states()
    list(stream(session, original, start))
    sets = [original, first := original.copy(), first.copy()]
    streams = [stream(session, *pair, sum(map(len, start))) for pair in zip(sets, endings, strict=True)]
    for ending, logits in zip(endings, zip(*zip(*streams, strict=True), strict=True), strict=True):
        assert same_bits(logits, alone(session, start + ending)[len(start) :])


def test_a_reset_reaches_one_set_only(session):
    states = session.make_states()
    first = list(stream(session, states, steps_of(0, 4)))
    kept = states.copy()
    states.reset()
    assert list(states) == list(CACHES)
    for tensors, rows in ((states, 0), (kept, 5), (session.states, 0)):
        assert {tensor.read().shape for tensor in tensors.values()} == {cache_of(rows).shape}
    assert same_bits(list(stream(session, states, steps_of(0, 4))), first)


def test_a_set_can_be_saved_and_restored(session):
    steps, states, restored = steps_of(0, 6), session.make_states(), session.make_states()
    list(stream(session, states, steps[:4]))
    for name, tensor in states.items():
        restored[name].write(tensor.read())
    assert same_bits(list(stream(session, restored, steps[4:], 4)), alone(session, steps)[4:])


def test_a_failed_run_leaves_the_set_as_it_was(session):
    steps, states = steps_of(0, 5), session.make_states()
    list(stream(session, states, steps[:3]))
    with pytest.raises(cuelight.InvalidError):
        session.run(None, step_feed([VOCABULARY], 3), states=states)
    assert same_bits(list(stream(session, states, steps[3:], 3)), alone(session, steps)[3:])


def test_each_way_to_run_takes_a_set(session):
    states, steps, called = session.make_states(), steps_of(0, 3), queue.SimpleQueue()
    feeds = [step_feed(tokens, past) for past, tokens in enumerate(steps)]
    logits = session.submit(None, feeds[0], states=states).result()
    session.run_async(None, feeds[1], lambda outputs, *_: called.put(outputs), None, states=states)
    logits += called.get()
    values = {name: cuelight.OrtValue.ortvalue_from_numpy(array) for name, array in feeds[2].items()}
    logits.append(session.run_with_ort_values(None, values, states=states)[0].numpy())
    binding = session.io_binding()
    for name, array in feeds[3].items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("logits")
    session.run_with_iobinding(binding, cuelight.RunOptions(), states=states)
    assert same_bits(logits + binding.copy_outputs_to_cpu(), alone(session, steps))


def test_wrong_sets_are_refused():
    graph = "(float[1] x, float[1] p) => (float[1] y, float[1] q) { q = Add(x, p) y = Abs(q) }"
    counter = session_of(graph, states={"p": ("q", np.zeros(1, np.float32))})
    with pytest.raises(cuelight.InvalidError, match="other state tensors"):
        counter.run(None, {"x": [1]}, states=decoder().make_states())
    with pytest.raises(TypeError, match="make_states"):
        counter.run(None, {"x": [1]}, states=counter.states)
    with pytest.raises(cuelight.InvalidError, match="no state tensors"):
        session_of(graph).make_states()


def test_last_rows_in_python_and_on_the_command_line(tmp_path):
    (tokens,) = steps_of(3, 0)
    (logits,) = alone(decoder(last_rows=["logits"]), [tokens])
    assert relative_error([logits], [OrtDecoder().logits(tokens)[None, -1:]]) <= TOLERANCE
    onnx.save(decoder_model(), path := tmp_path / "model.onnx")
    feed = step_feed(tokens, 0) | dict.fromkeys(CACHES, cache_of())
    assert same_bits(run(path, feed, "--last-rows=logits")[:1], [logits])
    assert "logist" in failure("inspect", path, "--last-rows=logist")


def decode_in_buffers(session, values, steps):
    """As onnxruntime-genai drives ONNX Runtime."""
    binding, past = session.io_binding(), 0
    binding.bind_output("logits")
    for (name, present), value in zip(CACHES.items(), values, strict=True):
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(present, value)
    for tokens in steps:
        for name, array in step_feed(tokens, past).items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        past += len(tokens)
        yield binding.copy_outputs_to_cpu()[0]


@pytest.mark.parametrize("place", ["here", "worker"])
def test_one_buffer_is_past_and_present(place):
    model, steps, answers = decoder_model().SerializeToString(), steps_of(1, 20), []
    for package, session in (
        (cuelight, cuelight.InferenceSession(model, **PLACES[place])),
        (onnxruntime, ort_session(model)),
    ):
        buffers = [cache_of(64) for _ in CACHES]
        values = list(map(package.OrtValue.ortvalue_from_numpy, buffers))
        answers.append([*decode_in_buffers(session, values, steps), *buffers])
    assert relative_error(*answers) <= TOLERANCE


def test_a_shared_buffer_is_written_in_place():
    """A copy of the present would have zeros in the rows that no token has reached."""
    session = cuelight.InferenceSession(decoder_model().SerializeToString())
    buffers = [cache_of(64) + 7 for _ in CACHES]
    list(
        decode_in_buffers(session, list(map(cuelight.OrtValue.ortvalue_from_numpy, buffers)), steps_of(1, 2))
    )
    assert all((buffer[:, :, 12:] == 7).all() and (buffer[:, :, :12] != 7).all() for buffer in buffers)
