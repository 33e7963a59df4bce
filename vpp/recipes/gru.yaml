description: A small unidirectional GRU with MSE loss. A baseline that is easy to debug.
folds: 5
trials_per_gpu: 4
networks:
  - name: gru
    architecture: gru
    width: 64
    layers: 2
    dropout: 0.1
    features: raw
    scaler: minmax
    loss: mse
    optimizer: adam
    learning_rate: 0.0003
    schedule: constant
    batch_size: 2048
    epochs: 200
