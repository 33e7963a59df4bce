"""A unidirectional GRU. The model's linear head reads its hidden state."""

from torch import Tensor, nn

from vpp.models.parts import Encoded
from vpp.recipes import Network


class Body(nn.Module):
    def __init__(self, input_size: int, config: Network) -> None:
        super().__init__()
        self.outputs = config.width
        dropout = config.dropout if config.layers > 1 else 0
        self.gru = nn.GRU(
            input_size, config.width, config.layers, batch_first=True, dropout=dropout
        )

    def forward(self, features: Tensor) -> Encoded:
        return Encoded(self.gru(features)[0])
