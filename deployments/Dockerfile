# One image for every role: Prefect, MLflow, the worker and Ray's nodes.
# From the repository's root: docker build --file deployments/Dockerfile --tag vpp .
FROM python:3.11-slim

# KubeRay's health checks call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/vpp
RUN pip install --no-cache-dir --constraint /opt/vpp/constraints.txt '/opt/vpp[postgres]'

RUN useradd --create-home vpp
USER vpp
WORKDIR /home/vpp

# Disable telemetry. Without this file, Ray also probes cloud metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    RAY_USAGE_STATS_ENABLED=0

# GKE mounts the NVIDIA driver here. PyPI's torch uses CUDA 13, which needs driver 580 or later.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

CMD ["vpp", "--help"]
