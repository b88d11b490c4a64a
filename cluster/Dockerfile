# One image for the head and the workers. From the checkout's root:
#   docker build -f cluster/Dockerfile -t REGISTRY/mocl-dist:0.1.0 .
# PyTorch's wheel brings the CUDA libraries, so a node supplies only the driver.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget; Triton compiles its launcher when first used.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

# No virtual environment: KubeRay starts Ray in a login shell, which resets PATH.
RUN --mount=type=bind,target=/src \
    pip install --no-cache-dir -c /src/constraints.txt /src

RUN useradd --create-home --uid 1000 mocl && install -d -o mocl -g mocl /shared
USER 1000
WORKDIR /home/mocl

# Mount a volume that every node shares at /shared.
ENV MOCL_DIST_OUT=/shared/results \
    HF_HOME=/shared/huggingface \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
