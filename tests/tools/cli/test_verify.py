"""`cuelight verify`."""

import json

import pytest

from benchmarks.environments import ROOT
from launch_orders import given_scopes, is_safe
from programs import cuelight, failure, report

CASES = ROOT.parent / "shared/cases/task-graphs.json"
WAITS = ROOT / "tools/demo/waits.json"


def kernel(number, **fields):
    return {
        "id": number,
        "stream": 0,
        "kind": "compute",
        "scope": 1,
        "kernel": "vector",
        "blocks": 1,
    } | fields


def event(number, kind, **fields):
    return {"id": number, "stream": 0, "kind": kind, "event": 5} | fields


def graph(*nodes, **fields):
    return {"device": {"cube": 4, "vector": 8}, "nodes": nodes} | fields


@pytest.fixture
def write(tmp_path):
    def save(content):
        path = tmp_path / "graphs.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return save


@pytest.mark.skipif(not CASES.exists(), reason=f"there is no {CASES}")
def test_the_shared_cases():
    cases = json.loads(CASES.read_text())
    assert cases
    for case, verdict in zip(cases, report("verify", CASES), strict=True):
        name, splits = case["name"], verdict["splits"]
        assert is_safe(case, given_scopes(case)) != case["unsafe"], f"the search itself is wrong on {name}"
        assert is_safe(case, verdict["scopes"]), name
        assert bool(splits) == (verdict["rounds"] > 1) == case["unsafe"], name
        if not case["unsafe"]:
            assert verdict["scopes"] == given_scopes(case), name
        if "ge_splits" in case:
            assert len(splits) <= len(case["ge_splits"]), name
            if all(split["reason"] == "syncall" for split in case["ge_splits"]):
                assert splits == case["ge_splits"], name


def test_json_and_text():
    assert report("verify", WAITS) == [
        {"rounds": 1, "splits": [], "scopes": [[1, 2, 3]]},
        {
            "rounds": 2,
            "splits": [{"node": 2, "split": "exclude", "reason": "deadlock"}],
            "scopes": [[1], [3]],
        },
    ]
    assert cuelight("verify", WAITS).stdout.splitlines() == [
        'graph 0 "on 5 cores": safe as given',
        "  scopes: [1 2 3]",
        'graph 1 "on 4 cores": safe after 1 split, in 2 rounds',
        "  exclude node 2 (deadlock: some order of launches could stall)",
        "  scopes: [1] [3]",
        "2 graphs: 1 safe as given, 1 split",
    ]


def test_a_byte_order_mark_crlf_and_a_pipe_change_nothing(write):
    windows = write(b"\xef\xbb\xbf" + WAITS.read_bytes().replace(b"\n", b"\r\n"))
    expected = cuelight("verify", WAITS).stdout
    assert cuelight("verify", windows).stdout == expected
    assert cuelight("verify", "/dev/stdin", input=WAITS.read_text()).stdout == expected


def test_nothing_to_verify(write):
    assert report("verify", write([])) == []
    assert report("verify", write([graph()])) == [{"rounds": 1, "splits": [], "scopes": []}]


@pytest.mark.parametrize(
    ("first", "is_cut"),
    [
        ({"sche_mode": 1}, True),
        ({"sche_mode": True}, True),
        ({"sche_mode": 0}, False),
        ({"sche_mode": False, "event": None, "ratio": [0, 0], "core_limit": [99, 99]}, False),
        ({"sche_mode": 1, "kernel": "mix", "ratio": [0, 1], "blocks": 4}, False),
        ({"sche_mode": 1, "kernel": "mix", "ratio": [1, 0], "blocks": 1}, True),
        ({"sche_mode": 1, "kernel": "mix", "ratio": [1, 2], "blocks": 2}, False),
        ({"sche_mode": 1, "dynamic": True, "core_limit": [0, 4], "kernel": None, "blocks": None}, False),
    ],
    ids=str,
)
def test_a_barrier_is_cut_from_a_wider_kernel(write, first, is_cut):
    (verdict,) = report("verify", write([graph(kernel(1, **first), kernel(2, blocks=4))]))
    assert verdict["scopes"] == ([[1], [2]] if is_cut else [[1, 2]])


@pytest.mark.parametrize(("dynamic", "scopes"), [(False, [[1], [2]]), (True, [[1, 2]])])
def test_only_a_static_mix_of_1_to_2_forbids_the_square_shape(write, dynamic, scopes):
    mix = kernel(1, kernel="mix", ratio=[1, 2], dynamic=dynamic, core_limit=[1, 2])
    assert report("verify", write([graph(mix, kernel(2, blocks=3, sche_mode=1))]))[0]["scopes"] == scopes


def test_ids_keep_all_64_bits(write):
    ids = [2**63 - 1, -(2**63)]
    nodes = [kernel(number, stream=2**62, scope=2**63 - 1) for number in ids]
    assert report("verify", write([graph(*nodes)]))[0]["scopes"] == [ids]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"shce_mode": 1}, '"shce_mode" is not one of'),
        ({"kind": "Compute"}, "'kind' is \"Compute\""),
        ({"kind": "wait"}, "'event' is missing"),
        ({"kernel": 3}, "'kernel' is 3"),
        ({"stream": None}, "'stream' is missing"),
        ({"stream": "0"}, "'stream' is \"0\""),
        ({"stream": 2**63}, "'stream' is 9223372036854775808"),
        ({"scope": -2}, "'scope' is -2"),
        ({"scope": 10**30}, "'scope' is 1e+30"),
        ({"blocks": 1.5}, "'blocks' is 1.5"),
        ({"blocks": True}, "'blocks' is true"),
        ({"blocks": -1}, "'blocks' is -1"),
        ({"blocks": 2**32 + 1}, "'blocks' is 4294967297"),
        ({"kernel": "mix", "ratio": [1, 2], "blocks": 2**30}, "'blocks' is 1073741824"),
        ({"kernel": "mix"}, "'ratio' is missing"),
        ({"kernel": "mix", "ratio": "1:2"}, "'ratio' is \"1:2\""),
        ({"kernel": "mix", "ratio": [1, 2, -1]}, "'ratio' is [1,2,-1]"),
        ({"kernel": "mix", "ratio": [2, 1]}, "ratio 2:1"),
        ({"kernel": "mix", "ratio": [0, 0], "dynamic": True, "core_limit": [1, 1]}, "ratio 0:0"),
        ({"dynamic": True}, "'core_limit' is missing"),
        ({"dynamic": True, "core_limit": [1, 2**32]}, "'core_limit' is [1,4294967296]"),
        ({"sche_mode": "yes"}, "'sche_mode' is \"yes\""),
    ],
    ids=str,
)
def test_a_wrong_field_is_named_with_its_graph_and_node(write, fields, cause):
    path = write([graph(kernel(1)), graph(kernel(1), kernel(7, **fields), name="second")])
    message = failure("verify", path, "--json")
    assert f'{path}: graph 1 "second": node 7: ' in message
    assert cause in message


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([kernel(77), kernel(77)], ["77"]),
        ([event(1, "notify", event=88), event(2, "notify", event=88)], ["event 88"]),
        ([event(77, "wait", event=88)], ["77", "event 88"]),
        ([kernel(77, blocks=9)], ["77", "device"]),
        ([event(77, "wait"), event(2, "notify")], ["77"]),
    ],
    ids=["repeated id", "two notifies", "no notify", "too wide", "cannot finish"],
)
def test_an_invalid_graph(write, nodes, words):
    _, cause = failure("verify", write([graph(kernel(1)), graph(*nodes)])).split(": graph 1: ")
    assert all(word in cause for word in words), cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (graph(), "expected a list of graphs"),
        ([3], "graph 0: expected an object, but found 3"),
        ([{"nodes": []}], "graph 0: 'device' is missing"),
        ([graph(device={"cubes": 1})], 'graph 0: device: the key "cubes"'),
        ([graph(device={"vector": -1})], "graph 0: device: 'vector' is -1"),
        ([graph(nodes={})], "graph 0: 'nodes' is {}"),
        ([graph(kernel(1), [])], "graph 0: nodes[1]: expected an object"),
        ([graph(kernel("é" * 1000))], "graph 0: nodes[0]: 'id' is \"" + "é" * 39 + "..., but"),
        (b"", "line 1, column 1: not JSON"),
        (b'[\r\n  {"nodes": [],}\r\n]', "line 2, column 16: not JSON"),
        (b"\xef\xbb\xbf[] x", "line 1, column 4: not JSON"),
        (b'["\xff"]', "line 1, column 3: not JSON"),
        (b"[1e999]", "line 1, column 6: the number is too large"),
        (b'[{"id": 1, "id": 2}]', 'line 1, column 15: the key "id" is repeated'),
        (b"[" * 100_000, "line 1, column 101: nested"),
        ("[]".encode("utf-16"), "not JSON in UTF-8"),
        (b"[]\0[", "zero byte"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_wrong_file(write, content, cause):
    message = failure("verify", write(content))
    assert cause in message
    assert message.count("graphs.json") == message.count("\n") == 1


def test_a_file_that_cannot_be_read(tmp_path):
    assert "No such file" in failure("verify", tmp_path / "absent.json")
    assert "Is a directory" in failure("verify", tmp_path)
