"""Files as users have them: from NumPy, from Windows, in the hub's cache, and half downloaded."""

import json
import shutil

import numpy as np
import onnx
import pytest

from builders import floats, parse_model, save_case, save_model, save_tensor
from programs import cuelight, failure, report, run

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90387606\n"
WEIGHTS = np.arange(512, dtype=np.float32)
ONES = {"x": np.ones(512, np.float32)}


def save_with_data(path, location="model.onnx_data", **place):
    """A model that adds WEIGHTS, whose bytes are left for the test to write."""
    model = parse_model("(float[512] x) => (float[512] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[512])
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **place}.items():
        weight.external_data.add(key=key, value=str(value))
    return write(path, model.SerializeToString())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_every_byte_order_and_memory_order(version, tmp_path):
    block = np.arange(30).reshape(2, 3, 5) * 7 % 11
    codes = ["?", "i1", "u1"] + [
        order + code for order in "<>" for code in ("i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
    ]
    arrays = [block.astype(code, order=order) for code in codes for order in "CF"]
    arrays += [np.array(2.5, ">f4"), np.zeros((3, 0, 2), ">i8", order="F"), block[::-1, 1:, ::2].T]
    inputs, outputs, nodes, arguments = [], [], [], []
    for index, array in enumerate(arrays):
        number = onnx.helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
        inputs.append(f"{onnx.TensorProto.DataType.Name(number).lower()}[] x{index}")
        outputs.append(inputs[-1].replace(" x", " y"))
        nodes.append(f"y{index} = Identity(x{index})")
        with (tmp_path / f"{index}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        arguments += ["-i", file.name]
    graph = f"({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    cuelight("run", save_model(tmp_path / "model.onnx", graph), *arguments, "-o", tmp_path)
    for index, array in enumerate(arrays):
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(np.load(tmp_path / f"output_{index}.npy"), native, strict=True)


def test_an_endless_npy_header_is_refused(subtract, tmp_path):
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (" + b"1," * 2**20 + b")}"
    path = write(tmp_path / "a.npy", b"\x93NUMPY\2\0" + len(header).to_bytes(4, "little") + header)
    assert "the limit is 1 MiB" in failure("run", subtract, "-i", path)


@pytest.mark.parametrize("name", ["my models (2)", "模型 модель é", "a=b,c:d;#%*", "caf\udce9"])
def test_any_name_serves_for_every_file_and_folder(name, tmp_path):
    folder = tmp_path / name
    data = "w " + name.replace("\udce9", "")  # A model's text is UTF-8.
    write(folder / data, WEIGHTS.tobytes())
    model = save_with_data(folder / f"{name}.onnx", data)
    feed = ["-i", f"x={save_tensor(folder / f'{name}.npy', ONES['x'])}"]
    plan, trace, dump, out = (folder / f"{name} {kind}" for kind in ("plan", "trace", "dump", "out"))
    cuelight("compile", model, "-o", plan)
    cuelight("run", plan, *feed, "-o", out, "--record", trace, "--dump-dir", dump, "--profile", folder / name)
    np.testing.assert_array_equal(np.load(out / "output_0.npy"), WEIGHTS + 1)
    cuelight("replay", trace)
    cuelight("diff", dump, dump)
    assert json.loads((folder / name).read_bytes())


def as_on_windows(settings):
    return ("\ufeff" + json.dumps(settings, indent=2, ensure_ascii=False).replace("\n", "\r\n")).encode()


def test_dump_settings_from_windows(subtract, operands, tmp_path):
    folder = tmp_path / "转储 1"
    settings = as_on_windows({"dump": {"dump_path": str(folder), "dump_list": [{"layer": ["minus"]}]}})
    cuelight("run", subtract, *operands, "--dump", write(tmp_path / "acl.json", settings))
    (dumped,) = folder.rglob("*.npy")
    np.testing.assert_array_equal(np.load(dumped), [4, 5, 6])


def test_a_tolerance_from_windows(tmp_path):
    graph = "(float[1] x) => (float[1] y) { y = Neg(x) }"
    folder = save_case(tmp_path / "case", graph, ([floats(1)], [floats(-1.25)]))
    cuelight("check", folder, status=3)
    write(folder / "data.json", as_on_windows({"atol": 0.5}))
    assert report("check", folder)["passed"] == 1


@pytest.mark.parametrize(
    ("option", "make", "cause"),
    [
        ("verify", lambda: b"[" + b" " * 2**25 + b"]", "past the limit of 32 MiB"),
        ("verify", lambda: json.dumps([dict.fromkeys(range(10**5))]).encode(), "more than 256 keys"),
        ("verify", lambda: b"[" + b"0," * 4_000_000 + b"0]", "more than 4000000 values"),
        ("--dump", lambda: b"[" + b" " * 2**25 + b"]", "past the limit of 32 MiB"),
        ("--dump", lambda: b"[" + b"0," * 10**6 + b"0]", "more than 1000000 values"),
        ("--dump", lambda: b'{"dump":' * 10**5, "nested more than 100 deep"),
        ("--aipp", lambda: b"aipp_op { " * 10**5, "line 1"),
        ("--aipp", lambda: b"#" * 2**21, "too many for an aipp.cfg"),
    ],
)
def test_settings_past_a_limit_are_refused(option, make, cause, subtract, operands, tmp_path):
    command = [option] if option == "verify" else ["run", subtract, *operands, option]
    assert cause in failure(*command, write(tmp_path / "settings", make()))


@pytest.mark.parametrize("shared", [(), ("data",), ("model", "data")], ids=str)
@pytest.mark.parametrize("inner", ["", "onnx/"])
def test_the_hubs_cache(shared, inner, tmp_path):
    """Its client links large files on into a store that all repositories share."""
    blobs = tmp_path / "hub/models--a--b/blobs"
    save_with_data(blobs / "model")
    write(blobs / "data", WEIGHTS.tobytes())
    for name in shared:
        write(tmp_path / f"hub/blobs/{name[:2]}/{name}", (blobs / name).read_bytes())
        (blobs / name).unlink()
        link(blobs / name, f"../../blobs/{name[:2]}/{name}")
    snapshot, up = blobs.parent / "snapshots/0123" / inner, "../" * (2 + inner.count("/"))
    model = link(snapshot / "model.onnx", f"{up}blobs/model")
    data = link(snapshot / "model.onnx_data", f"{up}blobs/data")
    for path in (model, link(tmp_path / "shortcut", snapshot) / model.name):
        np.testing.assert_array_equal(run(path, ONES)[0], WEIGHTS + 1)
    cuelight("inspect", model.name, cwd=snapshot)

    data.unlink()
    link(data, write(tmp_path / "hub/token", WEIGHTS.tobytes()))
    assert "token', outside the model's folder" in failure("inspect", model)


def test_links_may_lead_within_the_folder_or_beside_the_real_model(tmp_path):
    model = save_with_data(tmp_path / "real/model.onnx")
    link(tmp_path / "real/model.onnx_data", write(tmp_path / "real/v2/weights", WEIGHTS.tobytes()))
    link(tmp_path / "linked/model.onnx_data", "../real/model.onnx_data")
    for path in (model, link(tmp_path / "linked/model.onnx", model)):
        np.testing.assert_array_equal(run(path, ONES)[0], WEIGHTS + 1)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../model2/private", "not a relative path inside"),
        ("inner/../../model2/private", "not a relative path inside"),
        ("{}/model2/private", "not a relative path inside"),
        ("to_file", "outside the model's folder"),
        ("to_link", "outside the model's folder"),
        ("to_folder/private", "outside the model's folder"),
        ("blobs/private", "outside the model's folder"),
        ("to_nothing", "No such file"),
        ("to_itself", "Too many levels of symbolic links"),
    ],
)
def test_data_outside_the_folder_is_refused(location, cause, tmp_path):
    write(tmp_path / "model2/private", WEIGHTS.tobytes())
    folder = tmp_path / "model"
    targets = {"to_file": "../model2/private", "to_link": "to_file", "to_folder": "../model2"}
    for name, target in (
        targets | {"blobs": "../model2", "to_nothing": "x", "to_itself": "to_itself"}
    ).items():
        link(folder / name, target)
    assert cause in failure("inspect", save_with_data(folder / "model.onnx", location.format(tmp_path)))


@pytest.mark.parametrize("offset", [1, 4, 2048, 2**32, 2**63, 2**64 - 4])
def test_data_past_the_end_is_refused(offset, tmp_path):
    write(tmp_path / "model.onnx_data", WEIGHTS.tobytes())
    assert "is truncated" in failure("inspect", save_with_data(tmp_path / "model.onnx", offset=offset))


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx_data", "x.npy"])
def test_a_git_lfs_pointer_is_named(name, tmp_path):
    model = save_with_data(tmp_path / "model.onnx")
    write(tmp_path / "model.onnx_data", WEIGHTS.tobytes())
    x = save_tensor(tmp_path / "x.npy", ONES["x"])
    write(tmp_path / name, LFS_POINTER.encode())
    message = failure("run", model, "-i", x)
    assert name in message
    assert "Git LFS pointer" in message


def test_a_plan_outlives_the_data_that_it_was_made_from(tmp_path):
    write(tmp_path / "source/model.onnx_data", b"\0" + WEIGHTS.tobytes())
    cuelight("compile", save_with_data(tmp_path / "source/model.onnx", offset=1), "-o", tmp_path / "plan")
    shutil.rmtree(tmp_path / "source")
    np.testing.assert_array_equal(run(tmp_path / "plan", ONES)[0], WEIGHTS + 1)


@pytest.mark.parametrize(("uses", "status"), [(64, 0), (65, 1)])
def test_tensors_may_share_external_data_up_to_a_limit(tmp_path, uses, status):
    names = [f"w{use}" for use in range(uses)]
    model = parse_model(f"() => (float[2] y) {{ y = Sum({', '.join(names)}) }}")
    for name in names:
        weight = model.graph.initializer.add(name=name, dims=[2], data_type=1, data_location=1)
        weight.external_data.add(key="location", value="data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    floats(1, 2).tofile(tmp_path / "data")
    done = cuelight("run", tmp_path / "model.onnx", status=status)
    assert "more than 64 times its size" in done.stderr if status else " 64 128" in done.stdout
