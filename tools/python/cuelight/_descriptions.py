"""What ONNX Runtime's interface tells of a model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from cuelight import _core
from cuelight._arrays import onnx_name

Shape: TypeAlias = list[int | str | None]
_Port: TypeAlias = tuple[str, str, Shape, bool, bool, bool, str]

_NO_VERSION = 2**63 - 1  # ONNX Runtime's number for a model that has none.


class NodeArg:
    """An input or output. An open size is its symbol, or None."""

    __slots__ = ("_shape", "name", "type")

    def __init__(self, name: str, type: str, shape: Shape | Callable[[], Shape]) -> None:
        self.name, self.type, self._shape = name, type, shape

    @property
    def shape(self) -> Shape:
        return list(self._shape() if callable(self._shape) else self._shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeArg) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash((self.name, self.type))

    def __reduce__(self) -> tuple[Callable[..., "NodeArg"], tuple[str, str, Shape]]:
        return NodeArg, (self.name, self.type, self.shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape!r})"


def node_arg(port: _Port) -> NodeArg:
    name, dtype, shape, _, is_sequence, is_optional, map_keys = port
    element = f"map({map_keys},tensor({onnx_name(dtype)}))" if map_keys else f"tensor({onnx_name(dtype)})"
    kind = f"seq({element})" if is_sequence else element
    return NodeArg(name, f"optional({kind})" if is_optional else kind, [] if is_sequence else shape)


def output_args(model: _core.Model) -> list[NodeArg]:
    """Shapes are inferred only when one is read, as most programs want just the names."""
    inferred = functools.cache(model.inferred_outputs)

    def inferred_shape(place: int) -> Shape:
        return node_arg(inferred()[place]).shape

    outputs = list(map(node_arg, model.outputs()))
    for place, output in enumerate(outputs):
        if not (output.shape and all(isinstance(size, int) for size in output.shape)):
            output._shape = functools.partial(inferred_shape, place)
    return outputs


@dataclass(frozen=True, eq=False)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def model_metadata(model: _core.Model) -> ModelMetadata:
    entries = model.metadata()

    def field(name: str) -> str:
        displaced = entries.pop(f"cuelight.field.{name}", None)
        return entries.pop(name, "") if displaced is None else displaced

    for name in ("ir_version", "opset_import", "producer_version", "cuelight.seed_input"):
        field(name)
    return ModelMetadata(
        producer_name=field("producer_name"),
        graph_name=model.name(),
        domain=field("domain"),
        description=field("doc_string"),
        graph_description=field("graph_doc_string"),
        version=int(field("model_version") or _NO_VERSION),
        custom_metadata_map=entries,
    )
