"""The winners' first network: bidirectional LSTM layers and a small SiLU head."""

from torch import Tensor, nn

from vpp.models.parts import Encoded, build_keras_lstm
from vpp.recipes import Network


class Body(nn.Module):
    outputs = 64

    def __init__(self, input_size: int, config: Network) -> None:
        super().__init__()
        self.lstm = build_keras_lstm(input_size, config.width, config.layers, config.dropout)
        self.head = nn.Sequential(nn.Linear(2 * config.width, self.outputs), nn.SiLU())

    def forward(self, features: Tensor) -> Encoded:
        return Encoded(self.head(self.lstm(features)[0]))
