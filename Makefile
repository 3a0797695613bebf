# "make test" needs only Go. Tools and peers go to .tools and .peers, which git ignores.

FUZZTIME ?= 2m
FAULTS ?= 200
SYSTEMS := linux darwin windows
STATICCHECK := .tools/staticcheck-0.8.2/staticcheck

.PHONY: test race lint lint-scripts interop faults soak fuzz bench bench-local bench-sbx cover dist

test:
	go test -timeout 30m ./...

race:
	go test -race -timeout 45m ./...

lint: $(STATICCHECK)
	@unformatted=$$(git ls-files -z '*.go' | xargs -0 gofmt -l) && test -z "$$unformatted" || { echo "run gofmt on $$unformatted"; exit 1; }
	@! grep '^require' go.mod
	for system in $(SYSTEMS); do GOOS=$$system go vet -tags interop ./... && GOOS=$$system $(STATICCHECK) -tags interop ./... || exit 1; done
	cd rfbtest/testdata/grader && go vet ./... && $(CURDIR)/$(STATICCHECK) ./...

$(STATICCHECK):
	GOBIN=$(CURDIR)/$(@D) go install honnef.co/go/tools/cmd/staticcheck@v0.8.2

# Checks the Python and shell scripts. Needs python3.
lint-scripts:
	.ci/lint-scripts

# Installs pinned peers and tests against them. One that cannot be installed is a printed skip.
interop:
	@failed=; for peer in testdata/interop/*/run; do echo "== $$peer"; $$peer || failed="$$failed $$peer"; done; \
	test -z "$$failed" || { echo "failed:$$failed"; exit 1; }

faults:
	go test -v -timeout 4h -run '^TestFaults' ./internal/conformance -faults $(FAULTS)

soak:
	go test -v -timeout 30m -run '^Test(Soak|Large|.*DoNotLeak)' ./internal/conformance -full
	go test -timeout 30m -run 'TestBehavior/.*/(connection|DialPort|Stdin)' ./internal/conformance -full

fuzz:
	@for package in $$(go list ./...); do for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
		echo "== $$package $$target"; go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s $$package || exit 1; \
	done; done

# After "make interop", these also measure the real guests and Node.
bench: bench-local
	internal/bench/run $(BENCHFLAGS)

bench-local:
	internal/bench/run-local

bench-sbx:
	go test -run '^$$' -bench Start ./internal/sbx/blackbox
	go test -run '^$$' -bench 'RunTrue|Upload2000|Output' -benchtime 5x ./internal/sbx/blackbox
	go test -run '^$$' -bench Transfer -benchtime 1x -timeout 40m ./internal/sbx/blackbox

# Counts the black-box runs of the sbx binary too.
cover:
	rm -rf .cover && mkdir .cover
	SBX_COVERDIR=$(CURDIR)/.cover go test -timeout 15m -coverpkg ./... ./... -args -test.gocoverdir=$(CURDIR)/.cover
	go tool covdata percent -i .cover
	go tool covdata textfmt -i .cover -o cover.prof

dist:
	rm -rf dist
	for system in $(SYSTEMS); do for arch in amd64 arm64; do \
		export GOOS=$$system GOARCH=$$arch; \
		CGO_ENABLED=0 go build -trimpath -buildvcs=auto -ldflags '-s -w' -o dist/sbx-$$system-$$arch$$(go env GOEXE) ./cmd/sbx || exit 1; \
	done; done
	cd dist && { sha256sum sbx-* 2>/dev/null || shasum -a 256 sbx-*; } >SHA256SUMS
