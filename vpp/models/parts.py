"""The output type and the building blocks that the architectures share."""

from math import ceil
from typing import NamedTuple

from torch import Tensor, nn


class Encoded(NamedTuple):
    """The return value of `Body.forward(features)`.

    A `Body` is constructed as `Body(input_size, config)`. Its `outputs` is the width of `hidden`.
    """

    hidden: Tensor  # (batch, steps, outputs): the input of the float32 head
    rebuilt: Tensor | None = None  # (batch, steps, input_size): an autoencoder's reconstruction


def build_keras_lstm(input_size: int, width: int, layer_count: int, dropout: float = 0) -> nn.LSTM:
    """Return a bidirectional LSTM with Keras's default initialization."""
    dropout = dropout if layer_count > 1 else 0  # torch applies dropout only between layers
    lstm = nn.LSTM(
        input_size, width, layer_count, batch_first=True, bidirectional=True, dropout=dropout
    )
    for name, parameter in lstm.named_parameters():
        if name.startswith("weight_ih"):
            nn.init.xavier_uniform_(parameter)
        elif name.startswith("weight_hh"):
            nn.init.orthogonal_(parameter)
        else:
            nn.init.zeros_(parameter)
        if name.startswith("bias_ih"):
            nn.init.ones_(parameter[width : 2 * width])  # the forget gate
    return lstm


def round_up_to_multiple(width: int, head_count: int) -> int:
    """Return the smallest multiple of `head_count` that is at least `width`."""
    return ceil(width / head_count) * head_count
