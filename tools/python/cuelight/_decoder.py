"""A decoder's session, with its caches as state tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cuelight._arrays import Array, dtype_named
from cuelight._errors import InvalidError, UnsupportedError
from cuelight._model_folder import CONFIG_FILE, DecoderConfig
from cuelight._runtimes import ModelOptions
from cuelight._session import InferenceSession
from cuelight._states import StateSet

_SLIDING_SLACK = 64  # Rows beyond the window, so that a full cache moves only once in so many tokens.

_Inputs = Mapping[str, tuple[np.dtype[Any], Sequence[int | str | None]]]


def _required_inputs(config: DecoderConfig, options: ModelOptions) -> _Inputs:
    """States are bound at the load, and only the model has their types. Without a run it packs no weights."""
    probe = InferenceSession(
        config.model_file,
        fuse=False,
        threads=options.get("threads", 0),
        operators=options.get("operators", ()),
        external_data=options.get("external_data", {}),
    )
    return {
        name: (dtype_named(dtype), shape)
        for name, dtype, shape, has_default, *_ in probe._model.inputs()
        if not has_default
    }


def _empty_caches(config: DecoderConfig, inputs: _Inputs) -> dict[str, tuple[str, Array]]:
    caches = {}
    for layer, past, present in config.caches():
        if past not in inputs:
            continue
        dtype, shape = inputs[past]
        if len(shape) != 4 or isinstance(shape[2], int):
            raise UnsupportedError(
                f"the cache {past!r} has the shape {list(shape)}; generation needs "
                "[batch, heads, length, head size] with an open length"
            )
        # A cache that slides keeps its size. The others grow.
        rows = config.window + _SLIDING_SLACK if layer in config.sliding_layers else 0
        usual = (1, config.key_value_heads, rows, config.head_size)
        sizes = [own if isinstance(own, int) else size for own, size in zip(shape, usual, strict=True)]
        caches[past] = (present, np.zeros(sizes, dtype))
    return caches


class Decoder:
    def __init__(self, config: DecoderConfig, timeout: float | None, options: ModelOptions) -> None:
        inputs, name = _required_inputs(config, options), repr(str(config.model_file))
        caches = _empty_caches(config, inputs)
        known = {config.input_ids, config.attention_mask, config.position_ids, *caches}
        if others := [port for port in inputs if port not in known]:
            raise UnsupportedError(
                f"{name} needs the input {others[0]!r}; generation gives only the tokens, mask, positions "
                f"and caches of keys and values that {CONFIG_FILE} names"
            )
        if config.input_ids not in inputs or not caches:
            missing = next(config.caches())[1] if config.input_ids in inputs else config.input_ids
            raise InvalidError(f"{name} has no input {missing!r}, which {CONFIG_FILE} names")
        self._config = config
        self._outputs = [config.logits]
        self._dtypes = {port: dtype for port, (dtype, _) in inputs.items()}
        self._ones: Array = np.ones((1, 0))
        own: ModelOptions = {"last_rows": self._outputs}
        self.session = InferenceSession(config.model_file, timeout=timeout, states=caches, **(options | own))

    def _mask(self, length: int) -> Array:
        ones = self._ones  # Another thread may replace it.
        if ones.shape[1] < length:
            ones = self._ones = np.ones((1, 2 * length), self._dtypes[self._config.attention_mask])
        return ones[:, :length]

    def run(self, states: StateSet, past: int, tokens: list[int]) -> Array:
        """Adds the tokens to caches that hold `past`, and gives the logits after the last."""
        config, dtypes, total = self._config, self._dtypes, past + len(tokens)
        feed = {config.input_ids: np.array([tokens], dtypes[config.input_ids])}
        if config.attention_mask in dtypes:
            feed[config.attention_mask] = self._mask(total)
        if config.position_ids in dtypes:
            feed[config.position_ids] = np.arange(past, total, dtype=dtypes[config.position_ids])[None]
        logits: Array = self.session.run(self._outputs, feed, states=states)[0]
        return logits.reshape(-1).astype(np.float32, copy=False)
