"""Choosing among the entries of an observation."""

import json
from typing import Annotated

from pydantic import Field

from graphrl.components.layers.base import Layer
from graphrl.errors import BuildError
from graphrl.graph import graph_fn
from graphrl.spaces import AnySpace, Dict, Tuple
from graphrl.spaces.codec import Codec
from graphrl.spec import unknown
from graphrl.tree import Tree


class Select(Layer):
    """Some entries of a Dict or Tuple. As the first preprocessor, it can leave out text."""

    keys: Annotated[list[str], Field(min_length=1)]
    """Those to keep; a Tuple's are "0", "1" and so on. A single one gives that entry itself."""

    def create_variables(self, inputs: AnySpace) -> None:
        if not isinstance(inputs, (Dict, Tuple)):
            raise BuildError("it needs a Dict or Tuple input")
        present = {str(k): k for k in (inputs if isinstance(inputs, Dict) else range(len(inputs)))}
        for key in self.keys:
            if key not in present:
                raise BuildError(unknown("key", key, present))
        self.places = {key: present[key] for key in self.keys}

    @graph_fn
    def __call__(self, inputs: Tree) -> Tree:
        chosen = {key: inputs[place] for key, place in self.places.items()}
        return chosen if len(chosen) > 1 else chosen[self.keys[0]]


def check_selection(preprocessors: list[Layer], codec: Codec) -> None:
    """Refuse entries that no network can take, unless the first preprocessor leaves them out."""
    first = preprocessors[0] if preprocessors else None
    for key, space in codec.unreadable.items():
        if not isinstance(first, Select) or str(key) in first.keys:
            assert isinstance(codec.input_space, Dict)
            example = json.dumps([{"type": "select", "keys": list(map(str, codec.input_space))}])
            problem = (
                f"a network cannot take the observation's {key!r}, a {type(space).__name__} space"
            )
            raise BuildError(f'{problem}; leave it out with "preprocessors": {example}')
