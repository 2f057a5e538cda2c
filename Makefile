VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# Whatever runs without the race detector shares these, and so shares compiled packages.
STATIC = CGO_ENABLED=0 GOFLAGS="$$GOFLAGS -trimpath"
BUILD = $(STATIC) go build -ldflags '-s -w -X main.version=$(VERSION)'
PLATFORMS ?= linux_amd64 linux_arm64 darwin_amd64 darwin_arm64
ENVOY_VERSIONS ?= 1.36.4 1.37.0 1.38.3 1.39.3 1.40.2
DIST ?= dist
FUZZTIME ?= 10s
SHA256 = $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

.PHONY: help build demo test lint bench soak test-envoy-versions fuzz schema dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-20s %s\n", $$1, $$2}' Makefile

build: ## Build bin/ratewatch
	$(BUILD) -o bin/ratewatch ./cmd/ratewatch

demo: ## Watch ratewatch catch a burst behind a real Envoy
	ENVOY=$$(scripts/tool envoy) && export ENVOY && $(STATIC) go run ./e2e/demo

# The end-to-end tests watch the built binary, so the race detector would only slow their clients.
test: ## Run every test, installing the programs that they need
	@scripts/tool gcc >/dev/null # which the race detector needs
	go test -race -count 1 $$(go list ./... | grep -v /e2e)
	$(STATIC) go test -count 1 -parallel 8 ./e2e/...

lint: ## Run go vet and golangci-lint
	$(STATIC) go vet -tags soak ./...
	linter=$$(scripts/tool golangci-lint) && $(STATIC) "$$linter" run ./...

bench: ## Run the benchmarks
	go test -run '^$$' -bench . -benchtime 1x -timeout 0 ./e2e/bench
	go test -p 1 -run '^$$' -bench 'Replay|LoadMillion' -benchtime 1x ./alerts/backtest ./rules/plans

soak: ## Run the long test under load and faults
	go test -tags soak -run Soak -count 1 -timeout 0 -v ./e2e

test-envoy-versions: ## Run the tests that use Envoy on each of ENVOY_VERSIONS
	@set -e; for version in $(ENVOY_VERSIONS); do \
		echo "Envoy $$version"; \
		ENVOY_VERSION=$$version go test -count 1 ./envoy; \
		ENVOY_VERSION=$$version go test -count 1 -parallel 8 -run Envoy ./envoy/deploy ./e2e; \
	done

fuzz: ## Run each fuzz test for FUZZTIME
	scripts/fuzz $(FUZZTIME)

schema: ## Rewrite docs/ratewatch.schema.json from the settings in the code
	text=$$(go run ./scripts/schema) && printf '%s\n' "$$text" > docs/ratewatch.schema.json

dist: ## Build static archives for PLATFORMS, with checksums, in dist/
	rm -f "$(DIST)"/ratewatch_*.tar.gz
	@set -e; for platform in $(PLATFORMS); do \
		name=ratewatch_$(VERSION)_$$platform; \
		echo "$(DIST)/$$name.tar.gz"; \
		GOOS=$${platform%_*} GOARCH=$${platform#*_} $(BUILD) -o "$(DIST)/$$name/ratewatch" ./cmd/ratewatch; \
		cp -R $(wildcard *.md) LICENSE docs "$(DIST)/$$name"; \
		tar -C "$(DIST)" -czf "$(DIST)/$$name.tar.gz" "$$name"; \
		rm -r "$(DIST)/$$name"; \
	done
	cd "$(DIST)" && $(SHA256) ratewatch_*.tar.gz > SHA256SUMS
