description: The competition winners' two networks, trained without matches and then overridden by them. Needs GPUs.
folds: 10
seeds: 3
networks:
  - name: lstm
    architecture: lstm
    width: 512
    layers: 4
    features: raw
    scaler: robust
    optimizer: adamw
    learning_rate: 0.002
    weight_decay: 0.1
    schedule: plateau
    batch_size: 512
    epochs: 1024
  - name: conv_transformer
    architecture: conv_transformer
    width: 256
    layers: 3
    heads: 16
    features: winners
    scaler: robust
    optimizer: ranger
    learning_rate: 0.0008
    schedule: flat_cosine
    batch_size: 128
    epochs: 150  # our choice: no value was published
