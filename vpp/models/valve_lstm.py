"""Bidirectional LSTM layers behind a learned model of the inlet valve.

A linear lung's pressure is volume / C + R × flow, and the flow is a nonlinear function of `u_in`
that acts with a delay. A small LSTM learns these terms slowly, so they are built in.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from vpp.models.parts import Encoded, build_keras_lstm
from vpp.recipes import Network

TERMS_PER_FLOW = 3  # its running sum, and its values 1 and 2 steps earlier
# These keep the terms small at initialization.
VOLUME_SCALE = 1 / 8
GATE_SCALE = 0.3


class Body(nn.Module):
    def __init__(self, input_size: int, config: Network) -> None:
        super().__init__()
        width = int(config.width)
        flow_count, pointwise_width = max(4, width // 8), max(32, 3 * width // 4)
        term_count = TERMS_PER_FLOW * flow_count
        self.outputs = max(48, width)
        self.pointwise = nn.Linear(input_size, pointwise_width)
        self.flow = nn.Linear(pointwise_width, flow_count)
        self.gate = nn.Linear(input_size, term_count)  # learns factors such as 1/C and R
        self.lstm = build_keras_lstm(input_size + term_count, width, config.layers, config.dropout)
        self.head = nn.Linear(2 * width + term_count + pointwise_width, self.outputs)

    def forward(self, features: Tensor) -> Encoded:
        pointwise = silu(self.pointwise(features))
        flows = self.flow(pointwise)  # (batch, steps, flow_count)
        lag_1, lag_2 = (pad(flows, (0, 0, lag, -lag)) for lag in (1, 2))
        terms = torch.cat([VOLUME_SCALE * lag_1.cumsum(dim=1), lag_1, lag_2], dim=2)
        terms = terms * (1 + GATE_SCALE * self.gate(features))
        hidden = self.lstm(torch.cat([features, terms], dim=2))[0]
        return Encoded(silu(self.head(torch.cat([hidden, terms, pointwise], dim=2))))
