"""LanguageModel and `cuelight generate`, on a tiny decoder whose tokens are bytes."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest

import cuelight
from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from cuelight._sampling import Sampler, Sampling
from cuelight._tokenizer import TextStream, Tokenizer
from programs import HANG_SECONDS, failure
from python_models import PACKAGE_FOLDER
from tiny_decoder import (
    CONTEXT,
    END,
    START,
    TEMPLATE,
    VOCABULARY,
    WINDOW,
    OrtDecoder,
    byte_tokenizer,
    configure,
    decoder_model,
    piece_tokenizer,
    save_folder,
)


@pytest.fixture
def folder(tmp_path):
    return save_folder(tmp_path / "model")


@pytest.fixture(scope="module", params=[0, 2], ids=["here", "workers"])
def model(request, tmp_path_factory):
    return cuelight.LanguageModel(save_folder(tmp_path_factory.mktemp("model")), local_workers=request.param)


@pytest.fixture(scope="module")
def ort():
    return OrtDecoder()


def text_of(tokens):
    return bytes(token for token in tokens if token < 256).decode(errors="replace")


def turn(role, text):
    return [START, *f"{role}\n{text}".encode(), END]


def asking(text):
    return turn("user", text) + turn("assistant", "")[:-1]


def runs_of(model, monkeypatch):
    """The number of tokens in each run from now on."""
    lengths, run = [], model.session.run

    def counting(names, feed, **options):
        lengths.append(feed["input_ids"].shape[1])
        return run(names, feed, **options)

    monkeypatch.setattr(model.session, "run", counting)
    return lengths


@pytest.mark.parametrize(
    "form",
    [{}, {"positions": True}, {"window": WINDOW}, {"window": WINDOW, "slides": True}],
    ids=["plain", "positions", "window", "sliding"],
)
def test_logits_are_those_of_ort(tmp_path, monkeypatch, form):
    model = cuelight.LanguageModel(save_folder(tmp_path, **form), chunk_tokens=32)
    tokens, lengths = np.random.default_rng(0).integers(0, VOCABULARY, 200), runs_of(model, monkeypatch)
    conversation, ends = model.conversation(), [70, *range(71, 160), 200]
    ours = [conversation.feed(part) for part in np.split(tokens, ends[:-1])]
    theirs = OrtDecoder(**form | {"slides": False}).logits(tokens)
    assert relative_error(ours, [theirs[end - 1] for end in ends]) <= TOLERANCE
    assert lengths == [32, 32, 6, *[1] * 89, 32, 9]
    assert conversation.tokens == tokens.tolist()


def test_float16_caches_are_as_near_to_float32_as_those_of_ort(tmp_path, ort):
    conversation = cuelight.LanguageModel(save_folder(tmp_path, dtype=np.float16)).conversation()
    tokens = list(b"Half of the bits are enough.")
    ours = np.array([conversation.feed([token]) for token in tokens])
    theirs, exact = OrtDecoder(dtype=np.float16).logits(tokens), ort.logits(tokens)
    assert ours.dtype == np.float32
    assert np.linalg.norm(ours - exact) <= 1.25 * np.linalg.norm(theirs - exact)


def test_a_raw_completion_is_the_greedy_one_of_ort(model, ort):
    expected = ort.greedy("Déjà".encode(), 60)
    conversation = model.conversation()
    # It may go on, so it holds back the last bytes that are no character yet.
    text = text_of(expected).rstrip("\N{REPLACEMENT CHARACTER}")
    assert "".join(conversation.complete("Déjà", max_new_tokens=60)) == text
    assert conversation.tokens == [*"Déjà".encode(), *expected]
    assert "".join(cuelight.generate(model, "Déjà", raw=True, max_new_tokens=60)) == text


def test_a_chat_reads_each_token_once(model, ort, monkeypatch):
    conversation, lengths = model.conversation("Be brief."), runs_of(model, monkeypatch)
    tokens = turn("system", "Be brief.")
    for question in ("Hi", "Why?", "Bye"):
        tokens += asking(question)
        answer = ort.greedy(tokens, 12)
        assert "".join(conversation.reply(question, max_new_tokens=12)) == text_of(answer)
        assert conversation.messages[-1] == {"role": "assistant", "content": text_of(answer)}
        assert conversation.tokens == tokens + answer
        tokens += [*answer, END]
    assert sum(lengths) == len(conversation.tokens) - 1


def test_a_template_that_rewrites_its_history_is_read_again(folder, ort):
    rewriting = TEMPLATE.replace("message.content", "(message.content if loop.last else '-')")
    (folder / "chat_template.jinja").write_text(rewriting)
    conversation = cuelight.LanguageModel(folder).conversation()
    list(conversation.reply("One", max_new_tokens=5))
    list(conversation.reply("Two", max_new_tokens=5))
    prompt = turn("user", "-") + turn("assistant", "-") + asking("Two")
    assert conversation.tokens == prompt + ort.greedy(prompt, 5)


def test_a_template_may_be_in_the_settings_and_use_the_additions_of_transformers(folder):
    template = (
        "{% for message in messages %}{% generation %}{{ message.content | tojson }}{% endgeneration %}"
        "{% break %}{% endfor %}{{ strftime_now('%%') }}"
    )
    (folder / "chat_template.jinja").unlink()
    settings = {
        "chat_template": [{"name": "tools", "template": ""}, {"name": "default", "template": template}]
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    conversation = cuelight.LanguageModel(folder).conversation()
    assert list(conversation.reply("<é>", max_new_tokens=0)) == []
    assert text_of(conversation.tokens) == '"<é>"%'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{% if %}", "cannot be read"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_a_bad_template_stops_only_chats(folder, template, message):
    path = folder / "chat_template.jinja"
    path.unlink() if template is None else path.write_text(template)
    conversation = cuelight.LanguageModel(folder).conversation()
    with pytest.raises(cuelight.InvalidError, match=message):
        conversation.reply("Hi")
    list(conversation.complete("Hi", max_new_tokens=2))
    assert len(conversation.tokens) == 4


def test_any_end_token_ends_the_text(folder, ort):
    expected = ort.greedy(b"Go", 20)
    configure(folder, "model.eos_token_id", [END, expected[9]])
    conversation = cuelight.LanguageModel(folder).conversation()
    list(conversation.complete("Go"))
    length = min(place for place, token in enumerate(expected) if token in (END, expected[9]))
    assert conversation.tokens[2:] == expected[:length]
    assert list(conversation.complete()) == []


def test_interleaved_copied_and_reset_conversations(model):
    def logits_of(conversation, seed):
        return (conversation.feed([seed + step] * (1 + seed * (step == 0))) for step in range(20))

    start = model.conversation()
    start.feed(b"A shared beginning")
    by_step = list(zip(*(logits_of(start.copy(), seed) for seed in range(8)), strict=True))
    for seed, mixed in enumerate(zip(*by_step, strict=True)):
        start.reset()
        start.feed(b"A shared beginning")
        assert same_bits(mixed, list(logits_of(start, seed)))


def test_a_stream_can_be_left_and_not_resumed_later(model, ort):
    conversation = model.conversation()
    first = conversation.reply("Hi")
    piece = next(first)
    twin, before = conversation.copy(), conversation.tokens
    for each in (conversation, twin):
        list(each.reply("Stop", max_new_tokens=3))
        prompt = [*before, END, *asking("Stop")]
        assert each.tokens == prompt + ort.greedy(prompt, 3)
        assert each.messages[1]["content"] == piece
    with pytest.raises(cuelight.InvalidError, match="gone on"):
        next(first)


def test_an_interrupt_just_after_a_run_loses_nothing(model, ort, monkeypatch):
    conversation, run = model.conversation(), model.session.run
    conversation.feed(b"abc")

    def interrupted(*arguments, **options):
        run(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(model.session, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            conversation.feed(b"xyz")
    for each in (conversation.copy(), conversation):
        assert relative_error([each.feed(b"d")], [ort.logits(list(b"abcd"))[-1]]) <= TOLERANCE


def test_a_full_context(model):
    conversation = model.conversation()
    with pytest.raises(cuelight.ContextFullError, match=f"takes {CONTEXT} tokens"):
        conversation.reply("x" * CONTEXT)
    assert (conversation.tokens, conversation.messages) == ([], [])
    list(conversation.complete("x" * (CONTEXT - 5), max_new_tokens=5))
    conversation.reset()
    with pytest.raises(cuelight.ContextFullError):
        list(conversation.complete("x" * (CONTEXT - 5)))
    assert len(conversation.tokens) == CONTEXT
    with pytest.raises(cuelight.ContextFullError):
        conversation.feed([1])


def test_wrong_calls(model):
    conversation = model.conversation()
    for call, message in (
        (lambda: conversation.feed([]), "at least one"),
        (lambda: conversation.feed([-1]), "no token -1"),
        (lambda: conversation.feed([VOCABULARY]), "no token"),
        (lambda: conversation.complete(""), "empty"),
        (lambda: conversation.complete("\udcff"), "not UTF-8"),
        (lambda: conversation.complete("a", temperature=float("nan")), "temperature"),
        (lambda: conversation.complete("a", top_p=0), "top_p"),
        (lambda: conversation.complete("a", top_k=1.5), "top_k"),
        (lambda: conversation.complete("a", seed=-1), "seed"),
        (lambda: conversation.complete("a", max_new_tokens=-1), "max_new_tokens"),
    ):
        with pytest.raises(cuelight.InvalidError, match=message):
            call()
    with pytest.raises(TypeError, match="max_tokens"):
        conversation.complete("a", max_tokens=1)
    assert conversation.tokens == []
    conversation.feed([1])
    with pytest.raises(cuelight.InvalidError, match="reset"):
        conversation.reply("Hi")


def completion(model, **options):
    conversation = model.conversation()
    list(conversation.complete("Go", max_new_tokens=30, **options))
    return conversation.tokens


def test_a_seed_repeats_a_sample_and_the_folder_has_the_defaults(folder):
    model = cuelight.LanguageModel(folder)
    greedy, sampled = completion(model), completion(model, seed=1, temperature=1.5, top_p=0.9)
    assert sampled == completion(model, seed=1, temperature=1.5, top_p=0.9)
    assert sampled not in (greedy, completion(model, seed=2, temperature=1.5, top_p=0.9))
    assert greedy == completion(model, top_k=1) == completion(model, top_p=1e-9)
    configure(folder, "search", {"do_sample": True, "temperature": 1.5, "top_p": 0.9})
    model = cuelight.LanguageModel(folder)
    assert completion(model, seed=1) == sampled
    assert completion(model) != greedy == completion(model, temperature=0)


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(1, 0, 1, 1), [1, 4, 0, 2, 3]),
        (Sampling(0.5, 9, 1, 1), [1, 16, 0, 4, 9]),
        (Sampling(1, 3, 1, 1), [0, 4, 0, 2, 3]),
        (Sampling(1, 0, 0.65, 1), [0, 4, 0, 0, 3]),
        (Sampling(1, 3, 0.75, 1), [0, 4, 0, 0, 3]),
        (Sampling(1, 0, 1, 2), [1, 2, 0, 2, 3]),
        (Sampling(1e-320, 0, 1, 1), [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_their_weights_say(sampling, weights):
    logits = np.float32([0, np.log(4), -np.inf, np.log(2), np.log(3)])
    sampler, draws = Sampler(sampling, 0), 5000
    counts = np.bincount([sampler.choose(logits, [1, 1]) for _ in range(draws)], minlength=5)
    expected = draws * np.divide(weights, sum(weights))
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()


def test_a_nan_is_an_error():
    with pytest.raises(cuelight.InvalidError, match="check_overflow"):
        Sampler(Sampling(0, 0, 1, 1), None).choose(np.float32([1, np.nan, 2]), [])


@pytest.mark.parametrize("contents", [byte_tokenizer(), piece_tokenizer()], ids=["bytes", "pieces"])
def test_streamed_text_has_whole_characters_and_all_its_spaces(tmp_path, contents):
    (tmp_path / "tokenizer.json").write_text(json.dumps(contents))
    tokenizer, text = Tokenizer(tmp_path), "a  é日本 b 🙂🙂c ab"
    tokens = tokenizer.encode(text, is_start=True)
    for length in range(len(text)):
        before = tokenizer.encode(text[:length], is_start=True)
        stream = TextStream(tokenizer, before)
        assert "".join(map(stream.step, tokens[len(before) :])) == text[length:]
        assert stream.rest() == ""
    for cut in range(len(tokens)):  # Also within a character.
        first, second = TextStream(tokenizer, []), TextStream(tokenizer, tokens[:cut])
        start = "".join(map(first.step, tokens[:cut])) + first.whole_rest()
        assert start + "".join(map(second.step, tokens[cut:])) == text
    stream = TextStream(tokenizer, [])
    assert [stream.step(byte) for byte in "🙂".encode()[:2]] == ["", ""]
    assert set(stream.rest()) == {"\N{REPLACEMENT CHARACTER}"}


@pytest.mark.parametrize(
    ("key", "value", "kind", "message"),
    [
        ("model.context_length", None, cuelight.InvalidError, "model.context_length is missing"),
        ("model.decoder.head_size", "16", cuelight.InvalidError, "head_size must be an integer"),
        ("model.eos_token_id", ["end"], cuelight.InvalidError, "eos_token_id"),
        ("model.decoder.filename", "other.onnx", cuelight.InvalidError, "other.onnx"),
        ("model.decoder.outputs", {"logits": "scores"}, cuelight.InvalidError, "scores"),
        ("search.top_p", 2, cuelight.InvalidError, "search.top_p"),
        ("model.vision", {}, cuelight.UnsupportedError, "'vision'"),
        ("model.decoder.inputs.block_table", "table", cuelight.UnsupportedError, "paged"),
        ("model.decoder.num_hidden_layers", 1, cuelight.UnsupportedError, "past_key_values.1.key"),
    ],
)
def test_a_bad_configuration_is_named(folder, key, value, kind, message):
    configure(folder, key, value)
    with pytest.raises(kind, match=message):
        cuelight.LanguageModel(folder)


@pytest.mark.parametrize("name", ["genai_config.json", "tokenizer.json", "model.onnx"])
@pytest.mark.parametrize("contents", [None, b"[1]", b"\xff{"])
def test_a_bad_file_is_named(folder, name, contents):
    (folder / name).unlink() if contents is None else (folder / name).write_bytes(contents)
    with pytest.raises(cuelight.InvalidError, match=name):
        cuelight.LanguageModel(folder)


def test_the_configuration_names_the_inputs(folder, ort):
    renamed = decoder_model()
    renamed.graph.input[0].name = "words"
    for node in renamed.graph.node:
        node.input[:] = ["words" if name == "input_ids" else name for name in node.input]
    onnx.save(renamed, folder / "model.onnx")
    configure(folder, "model.decoder.inputs.input_ids", "words")
    assert completion(cuelight.LanguageModel(folder))[2:] == ort.greedy(b"Go", 30)


def command(*words, status=0, start=("-m", "cuelight"), **streams):
    done = subprocess.run(
        [sys.executable, *start, "generate", *map(str, words)],
        env=os.environ | {"PYTHONPATH": str(PACKAGE_FOLDER), "PYTHONUTF8": "1"},
        timeout=HANG_SECONDS,
        check=False,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
    )
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def test_the_command_prints_what_the_call_gives(folder, ort):
    expected = text_of(ort.greedy(turn("system", "S") + asking("Ça va?"), 20)) + "\n"
    options = ("--system=S", "--max-new-tokens=20")
    assert command(folder, *options, "Ça va?", "--threads=1") == expected
    assert command(folder, *options, "--local-workers=2", input="Ça va?\n".encode()) == expected
    sampled = cuelight.generate(folder, "Go", raw=True, max_new_tokens=20, seed=3, top_k=9, temperature=2)
    options = ("--raw", "--max-new-tokens=20", "--seed=3", "--top-k=9", "--temperature=2")
    assert command(folder, "Go", *options) == "".join(sampled) + "\n"


def test_a_terminal_gets_a_chat(folder):
    conversation, (keyboard, terminal) = cuelight.LanguageModel(folder).conversation(), pty.openpty()
    expected = "".join("".join(conversation.reply(line, max_new_tokens=9)) + "\n" for line in "ab")
    with open(keyboard, "wb", 0) as keys, open(terminal, "rb") as lines:
        keys.write(b"a\nb\n\x04")
        assert command(folder, "--max-new-tokens=9", stdin=lines) == expected


def test_the_errors_of_the_command(folder, tmp_path):
    assert "has no genai_config.json" in command(tmp_path, "Hi", status=1)
    assert "context is full" in command(folder, "Hi", status=1)
    assert "--top-p must be" in command(folder, "Hi", "--top-p=2", status=2)
    assert "--raw" in command(folder, "Hi", "--raw", "--system=S", status=2)
    with open("/dev/full", "wb") as full:
        assert command(folder, "Hi", status=1, stdout=full).count("\n") == 1
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as unread:
        assert command(folder, "Hi", status=141, stdout=unread) == ""


def test_without_the_extra_or_the_package_the_command_says_what_to_install(folder):
    hiding = "import sys; sys.modules['tokenizers'] = None; import cuelight.__main__ as it; it.main()"
    assert "cuelight[generate]" in command(folder, "Hi", status=1, start=("-c", hiding))
    assert "Python package" in failure("generate", folder, "Hi", "--seed=1")
