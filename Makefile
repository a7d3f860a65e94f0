# Every target makes the virtual environment that it needs. For another version of torch:
#     make test VENV=build/oldest TORCH=torch==2.9.1
PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cpu
DTYPE ?= float32
OUT ?= notebooks
TORCH ?= torch
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL ?= $(BIN)/python -m pip install
CPP := $(wildcard $(addprefix pairnn/_kernels/csrc/,*.* */*.*))
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal --device $(DEVICE)

export ORT_DISABLE_TELEMETRY = 1

.PHONY: kernels demo quick test test-slow test-networks test-lagging triton sanitize sweep lint bench gpu-report native zoo docs notebooks

demo: $(VENV)/.base  ## train a complex network on a measured amplifier
	$(BIN)/python -m pairnn demo

kernels:  ## rebuild the C++ in place; VARIANTS=avx2 builds one instruction set
	$(PYTHON) pairnn/_kernels/build.py $(VARIANTS)

quick: $(VENV)/.test  ## under a minute: values, gradients and docstrings, or the tests named K
	$(PYTEST) -m "not slow and not sweep and not triton" $(if $(K),-k "$(K)",\
		pairnn tests/testing/test_table.py -k "not test_record or -values or -gradients")

test: $(VENV)/.test  ## the tests that need no data, compiler or network
	$(PYTEST) -m "not slow and not sweep and not triton"

test-slow: $(VENV)/.public  ## compilers, exporters, several processes, the model zoo
	$(PYTEST) -m slow

test-networks: $(VENV)/.test  ## a few of those, for the oldest torch: whole networks, Triton's layouts
	$(PYTEST) -m slow tests/toolchain -k "(test_compile and (trains or onnx)) or trace"
	TRITON_INTERPRET=0 $(PYTEST) tests/kernels/test_triton_compile.py -k layout

# These packages do not work with the newest torch: add VENV=build/lagging TORCH=torch==2.15.0.
test-lagging: $(VENV)/.public  ## ExecuTorch, MONAI and torchkbnufft
	$(INSTALL) "$(TORCH)" executorch==1.6.0
	$(PYTEST) -m slow -k "executorch or monai or package_of_scripted" tests/deploy tests/convert

# The interpreter replaces Triton's compiler for a whole process, so there are two.
triton: $(VENV)/.test  ## Triton's kernels: run on DEVICE, and compiled for sm_80 and sm_90
	TRITON_INTERPRET=$(if $(filter cpu,$(DEVICE)),1,0) $(PYTEST) -m triton -k "not test_triton_compile"
	TRITON_INTERPRET=0 $(PYTEST) tests/kernels/test_triton_compile.py

# In a copy, which leaves the ordinary libraries alone. It needs g++ on Linux.
sanitize: $(VENV)/.test  ## the kernels' tests under AddressSanitizer and UBSan
	rm -rf build/sanitize && mkdir -p build/sanitize
	cp -r pairnn tests conftest.py pyproject.toml build/sanitize
	rm -f build/sanitize/pairnn/_kernels/*.so
	CXX=g++ CXXFLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all" \
		$(BIN)/python build/sanitize/pairnn/_kernels/build.py $(VARIANTS)
	cd build/sanitize && ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest -q -n 2 --dist worksteal --capture=sys \
		-m "not slow and not triton" -k "not formula and not composed" tests/kernels/test_*_kernels.py

sweep: $(VENV)/.public  ## every operation through Inductor and ONNX, and every public native model
	$(PYTEST) -m sweep

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/mypy

bench: $(VENV)/.public  ## time pairnn beside native complex and its peers
	$(BIN)/python -m benchmarks --device $(DEVICE) --dtype $(DTYPE)
	$(BIN)/python -m benchmarks.launches --device $(DEVICE)

# It installs nothing, so that it needs no network: without an environment it takes PYTHON.
gpu-report:  ## on a GPU, in nine minutes: check and time the kernels, and renew docs/gpu.md
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m benchmarks.gpu --update docs/gpu.md

native: $(VENV)/.public  ## renew the tables of docs/native.md
	$(BIN)/python -m benchmarks.operators --update docs/native.md
	$(BIN)/python -m benchmarks.public --update docs/native.md

zoo: $(VENV)/.public  ## convert the public real models, and renew docs/zoo.md
	$(BIN)/python -m benchmarks.zoo --update docs/zoo.md

docs: $(VENV)/.dev  ## build the manual into site/
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/.dev  ## run the tutorials; OUT=build/notebooks leaves the stored outputs alone
	$(BIN)/python -m nbconvert --to notebook --execute --ExecutePreprocessor.record_timing=False \
		--output-dir $(OUT) notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.cfg $(CPP) | $(BIN)/python
	$(INSTALL) "$(TORCH)" -e .
	touch $@

# Each of these installations holds the ones before it.
$(VENV)/.test $(VENV)/.dev: $(VENV)/.%: setup.cfg $(CPP) | $(BIN)/python
	$(INSTALL) "$(TORCH)" -e ".[$*]"
	touch $(VENV)/.base $(VENV)/.test $@

# Without their dependencies, which would replace torch.
$(VENV)/.peers: benchmarks/requirements.txt $(VENV)/.dev
	$(INSTALL) --no-deps -r $<
	touch $@

$(VENV)/.public: benchmarks/public-requirements.txt benchmarks/runtime-requirements.txt $(VENV)/.peers
	$(INSTALL) --no-deps -r $< -r $(word 2,$^)
	touch $@
