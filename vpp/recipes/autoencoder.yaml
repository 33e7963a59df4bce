description: A Transformer and an LSTM with an auxiliary loss that reconstructs their 65 features. Needs a GPU.
folds: 5
final_fit: true
trials_per_gpu: 2
networks:
  - name: autoencoder
    architecture: autoencoder
    width: 128
    layers: 3
    heads: 5
    features: autoencoder
    scaler: robust
    loss: mae  # its author found smooth_l1 better still
    rebuild_weight: 0.2
    optimizer: qhadam
    learning_rate: 0.002
    schedule: one_cycle
    batch_size: 256  # our choice: no value was published
    epochs: 100
