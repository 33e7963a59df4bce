# Gives Ray every NVIDIA GPU. Pass it as a second --file, after compose.yaml.
services:
  ray:
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
