"""What a back end reads of the layers that call it."""

from typing import Any, Protocol


class Block(Protocol):
    """A `PathwayBlock`."""

    propagation: Any
    bias: Any
    norm: Any
    activation: Any
    dropout: Any

    def _is_fusable(self) -> bool: ...

    def _mixing(self) -> Any: ...


class Messages(Protocol):
    """A `MessagePropagation`."""

    own: Any
    mean: Any
    receiver: Any
    sender: Any
