"""A language model with random weights, laid out as onnxruntime-genai's builder does, and ORT on it."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from programs import ort_session

LAYERS, HEADS, KEY_HEADS, HEAD_SIZE, CONTEXT, WINDOW = 2, 4, 2, 16, 300, 8
WIDTH, BLOCK = HEADS * HEAD_SIZE, 32
# Tokens below 256 are bytes.
START, END, OTHER_END, VOCABULARY = 256, 257, 258, 259
SPECIAL_TOKENS = {START: "<|start|>", END: "<|end|>", OTHER_END: "<|stop|>"}
CACHES = {
    f"past_key_values.{layer}.{kind}": f"present.{layer}.{kind}"
    for layer in range(LAYERS)
    for kind in ("key", "value")
}
TEMPLATE = (
    "{% for message in messages %}{{ bos_token + message.role + '\\n' + message.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ bos_token + 'assistant\\n' }}{% endif %}"
)


class _Graph:
    def __init__(self, dtype, accuracy_level):
        self.nodes, self.weights = [], []
        self.dtype, self.accuracy_level, self.random = dtype, accuracy_level, np.random.default_rng(1)

    def weight(self, values):
        values = np.asarray(values)
        values = values.astype(self.dtype) if values.dtype.kind == "f" else values
        self.weights.append(numpy_helper.from_array(values, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op, *inputs, outputs=None, **attributes):
        outputs = outputs or [f"{op}{len(self.nodes)}"]
        domain = "com.microsoft" if op in ("GroupQueryAttention", "MatMulNBits") else ""
        self.nodes.append(helper.make_node(op, inputs, outputs, outputs[0], domain=domain, **attributes))
        return outputs[0]

    def normalise(self, x):
        scale = self.weight(self.random.uniform(0.5, 1.5, WIDTH))
        return self.add("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=1e-5)

    def multiply(self, x, columns, **names):
        codes = self.random.integers(0, 256, (columns, WIDTH // BLOCK, BLOCK // 2), np.uint8)
        scales = self.random.choice([-1, 1], codes.shape[:2]) * self.random.uniform(
            0.02, 0.06, codes.shape[:2]
        )
        sizes = {"K": WIDTH, "N": columns, "bits": 4, "block_size": BLOCK}
        operands = (x, self.weight(codes), self.weight(scales))
        return self.add("MatMulNBits", *operands, accuracy_level=self.accuracy_level, **sizes, **names)


def decoder_model(dtype=np.float32, accuracy_level=1, positions=False, window=0, slides=False):
    """With a `window`, the first layer attends only to that many tokens."""
    graph = _Graph(dtype, accuracy_level)
    one = graph.weight([1])
    lengths = graph.add("ReduceSum", "attention_mask", one, keepdims=0)
    last_keys = graph.add("Cast", graph.add("Sub", lengths, one), to=TensorProto.INT32)
    total = graph.add("Gather", graph.add("Shape", "attention_mask"), graph.weight(1), axis=0)
    total = graph.add("Cast", total, to=TensorProto.INT32)
    angles = np.outer(np.arange(CONTEXT), 100.0 ** -np.linspace(0, 1, HEAD_SIZE // 2))
    rotation = [graph.weight(np.cos(angles)), graph.weight(np.sin(angles))]
    x = graph.add("Gather", graph.weight(graph.random.normal(size=(VOCABULARY, WIDTH))), "input_ids")
    if positions:
        places = graph.weight(graph.random.normal(size=(CONTEXT, WIDTH)))
        x = graph.add("Add", x, graph.add("Gather", places, "position_ids"))
    for layer in range(LAYERS):
        pasts = list(CACHES)[2 * layer : 2 * layer + 2]
        packed = graph.multiply(graph.normalise(x), (HEADS + 2 * KEY_HEADS) * HEAD_SIZE)
        local = {"local_window_size": window} | ({"sliding_window_cache": 1} if slides else {})
        attended = graph.add(
            "GroupQueryAttention",
            *(packed, "", "", *pasts, last_keys, total, *rotation),
            outputs=[f"attended{layer}", *map(CACHES.get, pasts)],
            num_heads=HEADS,
            kv_num_heads=KEY_HEADS,
            do_rotary=1,
            **(local if window and layer == 0 else {}),
        )
        x = graph.add("Add", x, graph.multiply(attended, WIDTH))
    graph.multiply(graph.normalise(x), VOCABULARY, outputs=["logits"])

    port, floats = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [
        port("input_ids", TensorProto.INT64, ["batch", "length"]),
        port("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *[port("position_ids", TensorProto.INT64, ["batch", "length"])] * positions,
    ]
    outputs = [port("logits", floats, ["batch", "length", VOCABULARY])]
    for past, present in CACHES.items():
        kind = "sliding_" if slides and ".0." in past else ""
        inputs.append(port(past, floats, ["batch", KEY_HEADS, f"{kind}past", "head_size"]))
        outputs.append(port(present, floats, ["batch", KEY_HEADS, f"{kind}rows", "head_size"]))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    made = helper.make_graph(graph.nodes, "decoder", inputs, outputs, graph.weights)
    return helper.make_model(made, opset_imports=opsets, ir_version=10)


def _tokenizer(vocabulary, **parts):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    added = [{"id": token, "content": text, **flags} for token, text in SPECIAL_TOKENS.items()]
    vocabulary = vocabulary | {text: token for token, text in SPECIAL_TOKENS.items()}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": "<0x00>" in vocabulary}
    return {"version": "1.0", "added_tokens": added, "model": model, **parts}


def byte_tokenizer():
    """GPT-2's kind, which spells the bytes that do not print as characters from 256 on."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    vocabulary = {chr(256 + hidden.index(byte) if byte in hidden else byte): byte for byte in range(256)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    return _tokenizer(vocabulary, pre_tokenizer=level, decoder=level)


def piece_tokenizer():
    """SentencePiece's kind, which drops a text's first space, and falls back on bytes."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    vocabulary |= {text: VOCABULARY + place for place, text in enumerate("▁abc")}
    steps = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    return _tokenizer(vocabulary, pre_tokenizer=spaces, decoder={"type": "Sequence", "decoders": steps})


def save_folder(folder, **form):
    """Takes the keywords of decoder_model()."""
    folder.mkdir(exist_ok=True)
    onnx.save(decoder_model(**form), folder / "model.onnx")
    decoder = {
        "filename": "model.onnx",
        "head_size": HEAD_SIZE,
        "inputs": {"input_ids": "input_ids", "past_key_names": "past_key_values.%d.key"},
        "num_hidden_layers": LAYERS,
        "num_key_value_heads": KEY_HEADS,
    }
    if form.get("slides"):
        decoder["sliding_window"] = {"window_size": form["window"], "layers": [0]}
    model = {"context_length": CONTEXT, "decoder": decoder, "type": "llama", "vocab_size": VOCABULARY}
    files = {
        "genai_config.json": {"model": model, "search": {"do_sample": False, "top_k": 50}},
        "tokenizer.json": byte_tokenizer(),
        "tokenizer_config.json": {"bos_token": "<|start|>", "eos_token": {"content": "<|end|>"}},
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def configure(folder, path, value):
    """Sets a key of genai_config.json, such as "search.top_k"."""
    file = folder / "genai_config.json"
    section = config = json.loads(file.read_text())
    *parents, key = path.split(".")
    for parent in parents:
        section = section[parent]
    section[key] = value
    file.write_text(json.dumps(config))


def cache_of(rows=0, dtype=np.float32):
    return np.zeros((1, KEY_HEADS, rows, HEAD_SIZE), dtype)


def step_feed(tokens, past):
    return {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, past + len(tokens)), np.int64)}


class OrtDecoder:
    """Reads all the tokens anew at each call, so it shares no handling of caches with what it checks."""

    def __init__(self, **form):
        self._session = ort_session(decoder_model(**form).SerializeToString())
        self._empty = dict.fromkeys(CACHES, cache_of(0, form.get("dtype", np.float32)))
        self._has_positions = form.get("positions")

    def logits(self, tokens):
        """After each of them."""
        positions = {"position_ids": np.arange(len(tokens))[None]} if self._has_positions else {}
        return self._session.run(["logits"], step_feed(tokens, 0) | self._empty | positions)[0][0]

    def greedy(self, prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.logits(tokens)[-1].argmax()))
        return tokens[len(prompt) :]
