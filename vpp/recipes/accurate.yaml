description: Four wider networks like quick's, pre-trained longer. Up to 30 minutes on two CPU cores for a thousand labelled breaths.
folds: 5
seeds: 4
trials_per_gpu: 4
networks:
  - name: lstm
    architecture: valve_lstm
    width: 64
    layers: 2
    features: [compact, timing]
    fill_gaps: true
    gap_lstm_width: 16
    focus_on_gaps: true
    test_labels: true
    difference_weight: 2
    optimizer: muon
    schedule: linear
    learning_rate: 0.008
    weight_decay: 0.1
    clip_gradient: 1
    mixed_precision: false
    batch_size: 64
    epochs: auto
    pretrain_ratio: 15
