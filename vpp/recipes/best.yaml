description: The networks of accurate at four times the width, and a Transformer. For GPUs and the full data.
folds: 10
seeds: 2
trials_per_gpu: 2
networks:
  - &lstm
    name: lstm
    architecture: valve_lstm
    width: 256
    layers: 4
    features: [compact, timing]
    fill_gaps: true
    gap_lstm_width: 32
    focus_on_gaps: true
    test_labels: true
    difference_weight: 2
    optimizer: muon
    schedule: linear
    learning_rate: 0.003
    weight_decay: 0.05
    clip_gradient: 1
    batch_size: 512
    epochs: 100
  - <<: *lstm
    name: conv_transformer
    architecture: conv_transformer
    layers: 3
    heads: 16
    features: [winners, timing]
    learning_rate: 0.001
