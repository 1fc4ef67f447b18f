# Each target sets up what it needs through scripts/sdk.sh, which downloads nothing that ROCM_PATH or CK_DIR provides.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.ONESHELL:
.SILENT:
.PHONY: demo test bench cluster fuzz differential rules

with_sdk = sdk=$$(scripts/sdk.sh $(1)); . "$$sdk"
TEST_PARTS := hip hip-cmake ck rocrtst comgr tensile rocblas test-tools buildbox
WAVEKILN := $(or $(CARGO_TARGET_DIR),target)/release/wavekiln

demo:
	$(call with_sdk,hip ck)
	cargo build --release --locked --package wavekiln
	"$(WAVEKILN)" pooling --arch gfx942 --datatype fp16 --only '*_2d_128x?_*_2x1' --out build/demo
	"$(WAVEKILN)" inspect build/demo/bin

test:
	$(call with_sdk,$(TEST_PARTS))
	scripts/lint.sh
	cargo test --workspace --locked --no-fail-fast

bench:
	$(call with_sdk,$(TEST_PARTS) buildgrid)
	cargo build --release --locked --workspace
	"$(dir $(WAVEKILN))bench" $(ONLY)

cluster:
	$(call with_sdk,buildbox buildgrid)
	exec scripts/cluster.sh $(PORT)

fuzz:
	$(call with_sdk,hip)
	fuzz/run.sh $(ONLY)

differential:
	$(call with_sdk,hip)
	cargo build --release --locked --package wavekiln --package differential
	"$(dir $(WAVEKILN))differential" --wavekiln "$(abspath $(WAVEKILN))" --jobs "$$(nproc)" --seeds $(or $(SEEDS),0..20000)

rules:
	$(call with_sdk,hip)
	tests/differential/rules.sh $(ONLY)
