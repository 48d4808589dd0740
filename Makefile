export CGO_ENABLED = 0

LINT = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# Debian packages.
DEMO_PACKAGES = gcc libc6-dev
CROSS_PACKAGES = qemu-user qemu-utils qemu-system-arm qemu-system-misc qemu-system-mips binutils-riscv64-linux-gnu \
	$(foreach isa,arm64 armhf riscv64 mips64,libc6-dev-$(isa)-cross libgcc-12-dev-$(isa)-cross)
TEST_PACKAGES = $(DEMO_PACKAGES) clang clang-19 lld llvm binutils gdb g++ gcc-multilib libc6-dbg python3.11-dbg dwz musl-tools \
	zstd xz-utils qemu-system-x86 busybox-static makedumpfile git tcpdump inform6-compiler strace bpftrace systemtap-sdt-dev openjdk-17-jdk-headless sqlite3 chromium firefox-esr graphviz time \
	$(CROSS_PACKAGES) gdbserver gdb-multiarch openssh-server openssh-client \
	gfortran openmpi-bin libopenmpi-dev mpich libmpich-dev slurmctld slurmd slurm-client munge iproute2 \
	redis-server redis-tools memcached lua5.4 liblua5.4-0-dbg libc++-dev libc++abi-dev neovim mandoc zsh fish bash-completion
BENCH_PACKAGES = $(DEMO_PACKAGES) linux-perf gdb python3-drgn bpftrace uftrace strace lua5.4 python3.11-dbg libc6-dbg libhyperscan-dev gdbserver gdb-multiarch qemu-user qemu-system-arm gcc-arm-none-eabi \
	openmpi-bin libopenmpi-dev iproute2 procps redis-server redis-tools memcached nginx-light xz-utils valgrind

.PHONY: build dist demo test test-stops test-guest race lint bench docs clean

build:
	go build -o bin/cqct ./cmd/cqct

PLATFORMS = linux/amd64 linux/arm64 darwin/arm64
DIST_FLAGS = -trimpath

# Tarballs, and for Linux also Debian packages, in dist/.
dist:
	go run ./internal/dist -flags '$(DIST_FLAGS)' $(PLATFORMS)

# The demo succeeds if check finds the bug, which it reports by status 1.
demo: build
	@.ci/packages $(DEMO_PACKAGES)
	gcc -g -O2 -o bin/corrupt bench/testdata/debugger/corrupt.c
	bin/cqct check --at apply bench/testdata/debugger/corrupt_check.c -- bin/corrupt; test $$? = 1

test:
	@.ci/packages $(TEST_PACKAGES)
	@command -v npm >/dev/null || .ci/packages npm
	@command -v rustc >/dev/null || .ci/packages rustc
	@.ci/kernels
	@.ci/libcs
	go test -timeout 30m ./...

# The same under the race detector, which needs gcc and takes about twice as long.
# The decompressors are left unwatched: with them it takes a third longer.
race:
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race -timeout 60m \
		$(foreach p,github.com/klauspost/compress/... hash/adler32,-gcflags=$(p)=-race=false) ./...

# The tests of replay, of planted bugs and of harm: all of internal/replay, and these of cmd/cqct.
REPLAY_TESTS = FindsPlantedBugs FindsBugsAmongThreads Blame Origins Races CopiedLines NoHarm AttachDuringExec KilledWhileWorkingForUs
REPLAY_SCRIPTS = agent births blame check.* commands confined coroutines exact fallback family faulting gates ignored killed large_heap mishaps outsiders \
	release sanitizer saved search threads travel tries turns unnoticed why.*
space = $() $()
anyof = ($(subst $(space),|,$(strip $(1))))

# $(call test-replay,FLAGS) runs them, and goes on to the command's tests even if a package has failed.
test-replay = go test $(1) -count 1 ./internal/replay/...; packages=$$?; \
	go test $(1) -count 1 ./cmd/cqct -run '^Test$(call anyof,$(REPLAY_TESTS))$$|^TestScripts$$/^$(call anyof,$(REPLAY_SCRIPTS))$$' && exit $$packages

# Those tests without the agent.
test-stops:
	@.ci/packages $(TEST_PACKAGES)
	export CQCT_RECORD=stops; $(call test-replay,-timeout 30m)

# Those tests on Debian's stable kernel, under QEMU.
test-guest:
	@.ci/packages $(TEST_PACKAGES) e2fsprogs kmod
	@.ci/kernels generic
	$(call test-replay,-timeout 6h -exec $(CURDIR)/.ci/guest)

lint:
	go vet ./...
	GOOS=linux GOARCH=arm64 go build -o /dev/null ./cmd/cqct
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/cqct
	go run $(LINT) run ./...
	@command -v npm >/dev/null || .ci/packages npm
	cd internal/automata/web/page && npm ci --silent && npm run --silent lint
	cd editors && npm ci --silent && npm run --silent lint

bench: build
	@.ci/packages $(BENCH_PACKAGES)
	go run ./bench

# Rewrites the generated page, docs/builtins.md.
docs:
	go test ./internal/builtin -run TestReference -update

clean:
	rm -rf bin dist
