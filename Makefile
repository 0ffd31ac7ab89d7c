PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
ANOMALIB_VENV := .cache/anomalib
# Last, so that it only supplies a Redis that scripts/ensure-redis installed for want of any other.
export PATH := $(PATH):$(CURDIR)/$(VENV)/redis/bin

COMPOSE ?= $(shell docker compose version >/dev/null 2>&1 && echo docker compose || echo docker-compose)
COMPOSE_FILES := -f docker-compose.yml $(if $(GPU),-f docker-compose.gpu.yml)

ifneq ($(filter camera,$(MAKECMDGOALS)),)
ifndef SETS
$(error Usage: make camera SETS="DIRECTORY...", each with train/, normal/ and anomalous/)
endif
endif

.PHONY: up down demo test lint benchmark gpu detection camera chaos soak setup

demo: setup
	$(BIN)/oddsift demo

test: setup
	$(BIN)/pytest

up:
	@command -v $(firstword $(COMPOSE)) >/dev/null || { echo "This needs Docker with Compose. Without them, run: oddsift demo --serve"; exit 1; }
	@sh scripts/write-passwords .env
	@mkdir -p data
	$(COMPOSE) $(COMPOSE_FILES) $(if $(DEMO),--profile demo) up --build --detach --wait
	@echo "Review page  http://$$($(COMPOSE) port web 8740)  as anyone, with WEB_PASSWORD from .env"
	@echo "Grafana      http://$$($(COMPOSE) port grafana 3000)  as admin, with GRAFANA_PASSWORD"
	@echo "Prometheus   http://$$($(COMPOSE) port prometheus 9090)"

down:
	$(COMPOSE) --profile demo down

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: setup $(VENV)/.peers
	$(BIN)/python -m benchmarks.speed

gpu: setup
	$(BIN)/python -c 'import oddsift.runtime.devices as d; d.select_device("cuda")'
	$(BIN)/pytest -n 0 tests/gpu
	$(BIN)/python -m benchmarks.speed gpu --device cuda

detection: $(VENV)/.peers
	$(BIN)/python -m benchmarks.detection

camera: $(VENV)/.installed $(ANOMALIB_VENV)/.installed
	$(BIN)/python -m benchmarks.camera $(SETS) $(OPTIONS)

chaos: setup
	$(BIN)/python -m benchmarks.chaos

soak: setup
	$(BIN)/python -m benchmarks.soak

setup: $(VENV)/.installed
	@sh scripts/ensure-redis $(VENV)/redis

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("oddsift needs Python 3.11 or later: name one with PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@

$(ANOMALIB_VENV)/.installed: benchmarks/camera/requirements.txt
	$(PYTHON) -m venv $(ANOMALIB_VENV)
	$(ANOMALIB_VENV)/bin/pip install --requirement $<
	@touch $@

$(VENV)/.peers: $(VENV)/.installed
	$(BIN)/pip install --constraint constraints.txt --editable '.[benchmarks]'
	@touch $@
