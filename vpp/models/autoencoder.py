"""A Transformer encoder, followed by an LSTM and a decoder that reconstructs the features."""

from typing import Any

import torch
from torch import Tensor, nn

from vpp.models.parts import Encoded, build_keras_lstm, round_up_to_multiple
from vpp.recipes import Network

FEED_FORWARD_WIDTH = 128


class Body(nn.Module):
    outputs = 160

    def __init__(self, input_size: int, config: Network) -> None:
        super().__init__()
        width = round_up_to_multiple(input_size, config.heads)
        transformer_depth = 2 * config.layers  # published: 6, with 3 LSTM layers
        layer_options: dict[str, Any] = {
            "d_model": width,
            "nhead": config.heads,
            "dim_feedforward": FEED_FORWARD_WIDTH,
            "dropout": config.dropout,
            "activation": "gelu",
            "batch_first": True,
        }
        self.project = nn.Linear(input_size, width)
        self.encoder = nn.Sequential(
            *(nn.TransformerEncoderLayer(**layer_options) for _ in range(transformer_depth))
        )
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(**layer_options) for _ in range(transformer_depth)
        )
        self.lstm = build_keras_lstm(width, config.width, config.layers, config.dropout)
        self.rebuild = nn.Linear(width, input_size)
        self.head = nn.Sequential(nn.Linear(width + 2 * config.width, self.outputs), nn.GELU())

    def forward(self, features: Tensor) -> Encoded:
        decoded = encoded = self.encoder(self.project(features))
        for layer in self.decoder:
            decoded = layer(decoded, encoded)
        hidden = self.head(torch.cat([decoded, self.lstm(encoded)[0]], dim=2))
        return Encoded(hidden, self.rebuild(decoded))
