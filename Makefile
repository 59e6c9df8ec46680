# Each target is one command of `python -m ssc_geometry`, and sets up what it needs on first use.

VENV ?= .venv
RECIPE ?= quick
CONTAINER ?= $(if $(shell command -v docker),docker,podman)
RUN := $(VENV)/bin/python -m
CLI := $(RUN) ssc_geometry
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(RUN) pytest -n auto --maxprocesses 4 --dist worksteal

# Values reach the recipes through the environment, so spaces, quotes and $ stay text.
VALUES := CHECKPOINT DATA VALID TEST_DATA SOURCES ARCHIVE STUDY OUT WORKERS DEVICE ZOO
$(foreach name,$(VALUES),$(eval override $(name) := $$(value $(name))))
export $(VALUES) OFFLINE RECIPE ARGS CONTAINER
option = $(if $($(1)),$(2)="$$$(1)")
study := $(if $(STUDY),"$$STUDY")
out := $(call option,OUT,--out)
workers := $(call option,WORKERS,--workers)
machine := $(workers) $(call option,DEVICE,--device)
model := $(call option,CHECKPOINT,--checkpoint) $(call option,DATA,--data)
panel := $(call option,SOURCES,--sources)
archive := $(call option,ARCHIVE,--archive)
offline := $(if $(filter-out 0,$(OFFLINE)),--offline)

LIGHT := paper verify manifests archive report export data
HEAVY := demo audit census explain check benchmark search attack jitter controls replay cpu-replay replicas train bench
HEAVY += remedies budgets noise
TESTS := test test-slow test-gpu lint
.PHONY: help setup image-cpu image-cuda $(LIGHT) $(HEAVY) $(TESTS)

help: ## Show this list
	@sed -n 's/^\([a-z-]*\):.* ## /\1|/p' $(MAKEFILE_LIST) | awk -F'|' '{printf "  make %-11s %s\n", $$1, $$2}'
	@echo 'Variables: $(VALUES) OFFLINE=1 IMAGE=cpu|cuda'
	@echo 'ARGS="--flag ..." passes further options; ARGS=--help lists them.'

setup: $(VENV)/.test ## Create .venv with everything

image-cpu: ## Build the CPU image
	$(CONTAINER) build --file docker/Dockerfile.cpu --tag ssc-geometry:cpu $(ARGS) .

image-cuda: ## Build the CUDA image
	$(CONTAINER) build --file Dockerfile --tag ssc-geometry:cuda $(ARGS) .

$(VENV)/.analysis: requirements/analysis.txt
	@sh requirements/install.sh $(VENV) analysis
$(VENV)/.audit: $(VENV)/.analysis requirements/audit.txt requirements/cuda.txt
	@sh requirements/install.sh $(VENV) audit
$(VENV)/.test: $(VENV)/.audit requirements/test.txt
	@sh requirements/install.sh $(VENV) test

ifdef IMAGE
$(LIGHT) $(HEAVY) $(TESTS):
	@sh docker/run.sh $(IMAGE) $@
else
$(LIGHT): $(VENV)/.analysis
$(HEAVY): $(VENV)/.audit
$(TESTS): $(VENV)/.test

demo: ## Audit three bundled utterances, and write their report
	@$(CLI) demo $(out) $(machine) $(ARGS)

audit: ## The whole study: by default the bundled model and a panel of 100
	@$(CLI) audit $(model) $(panel) $(archive) $(out) $(machine) $(ARGS)

paper: ## Check the paper's 434 printed values against the author's records
	@$(CLI) paper $(archive) $(offline) $(out) $(ARGS)

cpu-replay: ## Evaluate the committed study (or STUDY, or ARCHIVE) again on this CPU
	@$(CLI) replay $(study) $(model) $(archive) $(out) $(workers) --device cpu $(ARGS)

replay: ## The same, on a GPU if there is one
	@$(CLI) replay $(study) $(model) $(archive) $(out) $(machine) $(ARGS)

verify: ## Check every file of the capsule (or STUDY) against its hash
	@$(CLI) verify $(study) $(model) $(ARGS)

check: ## Test a model for randomness, leaking state and coupled batches
	@$(CLI) check $(model) $(machine) $(ARGS)

census: ## Only the census
	@$(CLI) census $(model) $(panel) $(out) $(machine) $(ARGS)

benchmark: ## Accuracy and macro-F1 of a whole split
	@$(CLI) benchmark $(study) $(model) $(out) $(machine) $(ARGS)

explain: ## Say why each witness breaks its source
	@$(CLI) explain $(study) $(model) $(panel) $(out) $(machine) $(ARGS)

search: ## Rank moves by surrogate gradients
	@$(CLI) search $(study) $(model) $(panel) $(out) $(machine) $(ARGS)

attack: ## Bracket the fewest moves that break each source
	@$(CLI) attack $(study) $(model) $(panel) $(out) $(machine) $(ARGS)

budgets: ## Attack each source within the budgets of ARGS="--budgets total:500"
	@$(CLI) budgets $(study) $(model) $(panel) $(out) $(machine) $(ARGS)

noise: ## Accuracy under the noise of ARGS="--noise drop:0.1"
	@$(CLI) noise $(study) $(model) $(panel) $(out) $(machine) $(ARGS)

jitter: ## Accuracy under noise on the events' times
	@$(CLI) jitter $(study) $(model) $(panel) $(out) $(machine) $(ARGS)

controls: ## Padding, batch order and q/k isolation on a whole split
	@$(CLI) controls $(study) $(model) $(out) $(machine) $(ARGS)

replicas: ## Audit the two count-readout networks
	@$(CLI) replicas $(study) $(call option,DATA,--data) $(panel) $(out) $(workers) $(ARGS)

report: ## Write the report of STUDY again
	@$(CLI) report $(study) $(ARGS)

export: ## Write STUDY to OUT in the layout of the author's archive
	@$(CLI) export $(study) $(out) $(ARGS)

data: ## Download SSC into your cache
	@$(CLI) data $(offline) $(out) $(ARGS)

train: ## Train on DATA by RECIPE (quick, paper or replica), selecting by VALID
	@$(CLI) train --recipe=$(RECIPE) $(call option,DATA,--train) $(call option,VALID,--valid) \
	    $(or $(out),--out=out/train-$(RECIPE)) $(machine) $(ARGS)

remedies: ## Compare the remedies: train on DATA, select by VALID, judge on TEST_DATA
	@$(CLI) remedies $(call option,DATA,--train) $(call option,VALID,--valid) \
	    $(call option,TEST_DATA,--test-data) $(out) $(machine) $(ARGS)

archive: ## Write the release file; STUDY adds a full study
	@$(CLI) release $(call option,STUDY,--study) $(out) $(ARGS)

manifests: ## Renew the hashes in manifests/
	@$(CLI) verify --renew

bench: ## Time SpikeSCR's engines; with ZOO, the exact engine on that folder's networks
ifneq ($(ZOO),)
	@$(RUN) benchmarks.zoo "$$ZOO" $(ARGS)
else
	@$(RUN) benchmarks.engines $(model) $(call option,DEVICE,--device) $(ARGS)
endif

test: ## Run the tests, but for the slow ones
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: ## Run the slow tests: clusters, the manual's code, long property tests
	$(PYTEST) -m slow $(ARGS)

test-gpu: ## On a GPU, in five minutes: the same bits as the CPU, and times; ZOO names networks
	$(RUN) benchmarks.gpu $(out) $(call option,ZOO,--zoo) $(ARGS)

lint: ## ruff on all code, mypy on the source
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
endif
