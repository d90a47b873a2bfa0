import contextlib
import os

import pytest

from benchmarks import models
from benchmarks.environments import ROOT
from benchmarks.processes import Worker
from builders import floats, save_branches, save_chain, save_model, save_tensor
from custom_models import build_library


def _from_hub(get):
    try:
        return get()
    except models.HubUnreachableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def _keep_off_the_users_keys(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.delenv("CUELIGHT_KEYS", raising=False)
        yield


@pytest.fixture
def start():
    """Takes a process or a proxy, and ends it with the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def worker(start):
    return start(Worker())


@pytest.fixture
def trio(start):
    return [start(Worker()) for _ in range(3)]


@pytest.fixture(scope="session")
def layers():
    return models.layers()


@pytest.fixture(scope="session")
def minilm():
    return _from_hub(models.minilm)


@pytest.fixture(scope="session")
def resnet50():
    return _from_hub(models.resnet50)


@pytest.fixture(scope="session")
def sample_operators(tmp_path_factory):
    source = (ROOT / "tests/tools/support/sample_operators.cpp").read_text()
    return build_library(tmp_path_factory.mktemp("operators"), source)


@pytest.fixture
def subtract(tmp_path):
    """A model whose answer shows which input went where."""
    return save_model(
        tmp_path / "model.onnx", "(float[n] a, float[n] b) => (float[n] y) { [minus] y = Sub(a, b) }"
    )


@pytest.fixture
def operands(tmp_path):
    """Options that give `subtract` inputs for which its answer is [4, 5, 6]."""
    a = save_tensor(tmp_path / "a.npy", floats(5, 7, 9))
    b = save_tensor(tmp_path / "b.npy", floats(1, 2, 3))
    return ["-i", a, "-i", b]


@pytest.fixture
def chain(tmp_path):
    return save_chain(tmp_path / "chain.onnx", 7)


@pytest.fixture
def fork(tmp_path):
    """stem, then a0 and a1 beside b0 and b1, then join."""
    return save_branches(tmp_path / "fork.onnx", "ab", length=2, width=8)
