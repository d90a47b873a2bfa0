"""SparseAttention."""

import copy
import itertools

import numpy as np
import onnxruntime
import pytest

import cuelight
from contrib_cases import contrib_node
from reference_cases import check_cases
from samples import within


@pytest.fixture
def random():
    return np.random.default_rng(0)


def run_in_place(session, inputs):
    """ONNX Runtime wants each present in the memory of its past."""
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in inputs.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def by_ort_singly(model, inputs):
    """In a batch, ONNX Runtime misreads the attention weights of a sample that is shorter than the others."""
    batched = inputs.keys() & {"x0", "x1", "x2", "x3", "x4", "x8"}
    model = copy.deepcopy(model)
    for port in model.graph.input:
        if port.name in batched:
            port.type.tensor_type.shape.dim[0].dim_value = 1
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    results = []
    for sample in range(len(inputs["x0"])):
        own = {name: inputs[name][sample, None] for name in batched}
        results.append(run_in_place(session, inputs | own | {"x7": own["x8"]}))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


class Layer:
    """The operands of a node with 4 heads of 16. `counts` has each sample's keys, with the new ones."""

    def __init__(self, random, queries=1, counts=(40, 23), layouts=2, key_heads=2, block=16, rows=64):
        def normal(*shape):
            return random.standard_normal(shape, np.float32)

        batch, blocks = len(counts), rows // block
        self.attributes = {"num_heads": 4, "kv_num_heads": key_heads, "sparse_block_size": block}
        self.query = normal(batch, queries, 64)
        self.key, self.value = normal(2, batch, queries, key_heads * 16)
        self.past_key, self.past_value = normal(2, batch, key_heads, rows, 16)
        for sample, count in enumerate(counts):
            kept = max(count - queries, 0)
            self.past_key[sample, :, kept:] = self.past_value[sample, :, kept:] = 0
        self.set_layouts(np.tril(random.random((layouts, blocks, blocks)) < 0.4) | np.eye(blocks, dtype=bool))
        self.total, self.counts = np.array([max(counts, default=queries)], np.int32), np.int32(counts)
        self.cosines = self.sines = None

    def set_layouts(self, masks):
        self.starts = np.int32(np.pad(masks.sum(axis=2).cumsum(axis=1), [(0, 0), (1, 0)]))
        self.columns = np.zeros((len(masks), self.starts.max()), np.int32)
        for columns, mask in zip(self.columns, masks, strict=True):
            columns[: mask.sum()] = mask.nonzero()[1]

    def pack(self):
        self.query, self.key, self.value = np.concatenate([self.query, self.key, self.value], 2), None, None

    def case(self, expected=by_ort_singly, dtype=np.float32, **options):
        inputs = [self.query, self.key, self.value, self.past_key, self.past_value, self.starts]
        inputs += [self.columns, self.total, self.counts, self.cosines, self.sines]
        inputs = [x.astype(dtype) if x is not None and x.dtype == np.float32 else x for x in inputs]
        options = self.attributes | options
        return contrib_node("SparseAttention", *inputs, outputs=3, expected=expected, **options)


STEPS = [(50, (50, 50)), (1, (40, 23)), (1, (64,)), (1, (1,)), (20, (45, 45))]


def test_prompts_and_later_tokens(tmp_path, random):
    cases = []
    for step, (layouts, key_heads) in itertools.product(STEPS, [(1, 4), (2, 2), (4, 1)]):
        layer = Layer(random, *step, layouts, key_heads)
        cases.append(layer.case())
        layer.pack()
        cases.append(layer.case(scale=0.1))
    cases.append(Layer(random, 300, (300,), block=64, rows=320).case())
    check_cases(tmp_path, cases)


def test_layouts(tmp_path, random):
    cases = []
    dense = np.tri(4, dtype=bool)
    # The last two leave out the query's own block, or all blocks.
    for step, mask in itertools.product(
        STEPS[:2], [dense, dense & [1, 0, 1, 0], dense & [[1], [1], [0], [1]]]
    ):
        layer = Layer(random, *step)
        layer.set_layouts(np.array([dense, mask], bool))
        cases.append(layer.case())
    # The padding of a layout is not read.
    padded = layer.case(expected=by_ort_singly(cases[-1].model, cases[-1].inputs))
    padded.inputs["x6"] = np.where(np.arange(10) < layer.starts[:, -1:], layer.columns, np.int32(-1))
    check_cases(tmp_path, [*cases, padded])


def test_rotation(tmp_path, random):
    cases = []
    for step, interleaved, packs in itertools.product(STEPS[:3], (0, 1), (False, True)):
        layer = Layer(random, *step)
        angles = np.float32(random.uniform(0, 6, (64, 8)))
        layer.cosines, layer.sines = np.cos(angles), np.sin(angles)
        if packs:
            layer.pack()
        cases.append(layer.case(do_rotary=1, rotary_interleaved=interleaved))
    check_cases(tmp_path, cases)


def test_a_padded_prompt_is_as_a_short_one(random):
    layer = Layer(random, 40, (40, 40))
    whole = layer.case()
    expected = by_ort_singly(whole.model, whole.inputs)
    layer.counts[1] = 21
    results = cuelight.InferenceSession(whole.model.SerializeToString()).run(None, layer.case().inputs)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result[0], wanted[0], 1e-4, 1e-5)
        np.testing.assert_allclose(result[1, ..., :21, :], wanted[1, ..., :21, :], 1e-4, 1e-5)


def test_float16_and_empty_operands(tmp_path, random):
    cases = [within(Layer(random, *step).case(dtype=np.float16), 4e-3, 4e-3) for step in STEPS[:2]]
    for layer in (Layer(random, 3, ()), Layer(random, 0)):
        cases.append(layer.case([layer.query, layer.past_key, layer.past_value]))
    check_cases(tmp_path, cases)


def test_errors(tmp_path, random):
    def changed(expected, **operands):
        layer = Layer(random)
        layer.set_layouts(np.array([np.tri(4, dtype=bool)] * 2))
        vars(layer).update(operands)
        return layer.case(expected)

    def filled(shape, value):
        return np.full(shape, value, np.int32)

    cases = [
        Layer(random).case("sparse_block_size is 0", sparse_block_size=0),
        Layer(random).case("block_row_indices covers 4 blocks of 8", sparse_block_size=8),
        Layer(random).case("must be a multiple of kv_num_heads", kv_num_heads=3),
        Layer(random).case("which is not 8 heads of 16", num_heads=8),
        Layer(random).case("do_rotary needs cos_cache", do_rotary=1),
        Layer(random, layouts=3).case("must be a multiple of the 3 layouts"),
        changed("input 3 is omitted", past_key=None),
        changed("key and value must be given together", value=None),
        changed("past_value has shape [2,2,9,16]", past_value=np.zeros((2, 2, 9, 16), np.float32)),
        changed("total_sequence_length is 65, and must be from 1 to the cache's 64", total=filled(1, 65)),
        changed("key_total_sequence_lengths holds 41, and must be from 1 to 40", counts=filled(2, 41)),
        changed("key_total_sequence_lengths holds -5", counts=filled(2, -5)),
        changed("key_total_sequence_lengths is", counts=filled(3, 1)),
        changed("multiple of the 0 layouts", starts=filled((0, 5), 0)),
        changed("must rise from 0 to at most 10", starts=filled((2, 5), 11)),
        changed("must rise from 0 to at most 10", starts=filled((2, 5), -1)),
        changed("block_col_indices holds 4, but there are 4 blocks", columns=filled((2, 10), 4)),
        changed("block_col_indices holds -1", columns=filled((2, 10), -1)),
        changed("block_col_indices is", columns=filled((1, 10), 0)),
    ]
    check_cases(tmp_path, cases)
