"""The winners' second network: residual LSTM blocks, then convolution + Transformer blocks."""

from torch import Tensor, nn

from vpp.models.parts import Encoded, build_keras_lstm, round_up_to_multiple
from vpp.recipes import Network

KERNEL_SIZES = (5, 3, 1)


class Body(nn.Module):
    def __init__(self, input_size: int, config: Network) -> None:
        super().__init__()
        self.outputs = width = round_up_to_multiple(config.width, config.heads)
        self.blocks = nn.Sequential(
            nn.Linear(input_size, width),
            *(LstmBlock(width, config.dropout) for _ in range(config.layers)),
            nn.LayerNorm(width),
            *(AttentionBlock(width, kernel_size, config) for kernel_size in KERNEL_SIZES),
        )

    def forward(self, features: Tensor) -> Encoded:
        return Encoded(self.blocks(features))


class LstmBlock(nn.Module):
    """A bidirectional LSTM and a feed-forward layer, with a residual connection."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.lstm = build_keras_lstm(width, width, layer_count=1)
        self.mix = nn.Sequential(
            nn.Linear(2 * width, 4 * width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(4 * width, width),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.mix(self.lstm(hidden)[0])


class AttentionBlock(nn.Module):
    """An unpadded convolution, self-attention, and a transposed convolution to the full length."""

    def __init__(self, width: int, kernel_size: int, config: Network) -> None:
        super().__init__()
        self.shorten = nn.Conv1d(width, width, kernel_size)
        self.attend = nn.Sequential(
            nn.ReLU(),
            nn.LayerNorm(width),
            nn.TransformerEncoderLayer(
                width, config.heads, 4 * width, config.dropout, batch_first=True
            ),
        )
        self.lengthen = nn.ConvTranspose1d(width, width, kernel_size)
        self.finish = nn.Sequential(nn.ReLU(), nn.LayerNorm(width))

    def forward(self, hidden: Tensor) -> Tensor:
        attended = self.attend(self.shorten(hidden.mT).mT)  # Conv1d takes (batch, width, steps)
        return hidden + self.finish(self.lengthen(attended.mT).mT)
