description: The default. One small LSTM for unmatched steps, with epochs and batch size scaled for a laptop.
folds: 5
trials_per_gpu: 4
networks:
  - name: lstm
    architecture: valve_lstm
    width: auto
    layers: 2
    features: [compact, timing]
    fill_gaps: true
    focus_on_gaps: true
    test_labels: true
    difference_weight: 2
    optimizer: muon
    schedule: linear
    learning_rate: 0.01
    weight_decay: 0.1
    clip_gradient: 1
    mixed_precision: false  # on a CPU, no faster at this width
    batch_size: auto
    epochs: auto
    pretrain_ratio: 3
