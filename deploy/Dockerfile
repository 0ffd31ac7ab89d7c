FROM python:3.11.16-slim-bookworm

# PyPI's torch depends on gigabytes of CUDA libraries. docker-compose.gpu.yml selects a CUDA index.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# torch is in a separate layer, which stays cached when the source changes.
WORKDIR /src
COPY constraints.txt ./
RUN pip install --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY trainer trainer
COPY worker worker
COPY server server
COPY cli cli
RUN pip install --constraint constraints.txt .

# A new volume inherits the owner of its mount point.
RUN useradd --uid 10001 --create-home oddsift && install -d -o oddsift /models
USER 10001
WORKDIR /models
ENTRYPOINT ["oddsift"]
