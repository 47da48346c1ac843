# The everyday commands. Each installs what it lacks (scripts/packages.txt); Meson does the rest.
#
#   make           build $(BUILD)/verbena and its library
#   make demo      move checked data between two processes
#   make install   install under PREFIX=/usr/local, or in DESTDIR; `make uninstall` undoes it
#   make deb       build a Debian package in $(BUILD)
#   make check     run the unit tests and one pass of the behaviour tests, in about a minute
#   make test      run all that a change must pass; TESTS='--suite cli' only those, as `meson test`
#   make test-clients  run the slow tests of large programs, which `make test` leaves out
#   make newest    test with the newest rdma-core, UCX, libfabric and MPI; needs micromamba
#   make lint      check format, layers and static analysis; FILES='a.c b.c' selects
#   make sanitize  run tests under ASan and UBSan; SANITIZE=threads under TSan, =all more of both
#   make simulate  check a million schedules of the transport and CM; SCHEDULES=1000 for fewer
#   make fuzz      run the fuzz targets briefly, or each for FUZZ_SECONDS=600; TARGETS='mad' selects
#   make arm64     cross-build, and run the unit tests and some others under qemu-user
#   make format    lay out the C sources
#   make bench     measure stock programs beside their peers; ROWS='send_lat' selects

BUILD ?= build
MESON_OPTIONS ?=
FUZZ_SECONDS ?= 0
SANITIZE ?= broad
SCHEDULES ?= 1000000

.PHONY: products everything demo install uninstall deb check test test-clients newest simulate
.PHONY: sanitize fuzz lint format arm64 bench clean configure
.NOTPARALLEL:

products: configure
	@scripts/build-products '$(BUILD)'

everything: need-test configure
	@meson compile -C '$(BUILD)'

demo: products
	@'$(BUILD)/verbena' demo

install: products
	@packaging/install '$(BUILD)'

uninstall:
	@packaging/install --remove

deb: need-deb products
	@packaging/make-deb '$(BUILD)'

check: need-test products
	@scripts/run-tests '$(BUILD)' --suite unit --suite on-rings

ifdef TESTS
test: everything
	@scripts/run-tests '$(BUILD)' --no-suite slow $(TESTS)
else
test:
	@scripts/test-all '$(BUILD)'
endif

test-clients: need-clients everything
	@scripts/run-tests '$(BUILD)' --suite slow $(TESTS)

newest: everything
	@VERBENA='$(BUILD)/verbena' tests/middleware/newest '$(BUILD)/conda'

simulate: everything
	@'$(BUILD)/tests/simulation/simulate' '$(SCHEDULES)'

sanitize: need-build need-test
	@scripts/sanitize '$(BUILD)' '$(SANITIZE)'

fuzz: need-build need-fuzz
	@CC=clang scripts/configure '$(BUILD)/fuzzed' -Db_sanitize=address,undefined -Db_lundef=false \
		-Dc_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all' -Dc_link_args=-no-pie
	@ninja -C '$(BUILD)/fuzzed' $(addprefix tests/fuzz/,ipoib mad packet responder)
	@tests/fuzz/run '$(BUILD)/fuzzed' $(FUZZ_SECONDS) $(TARGETS)

arm64: need-build need-arm64
	@scripts/configure-arm64 '$(BUILD)/arm64' --werror
	@scripts/run-tests '$(BUILD)/arm64' --suite unit --suite arm64

lint: need-lint everything
	@scripts/lint '$(BUILD)' $(FILES)

format: need-lint
	@scripts/sources c | xargs clang-format -i

bench: need-bench everything
	@VERBENA='$(BUILD)/verbena' tests/with-fabric bench/run $(ROWS)

clean:
	rm -rf '$(BUILD)'

configure: need-build
	@scripts/configure '$(BUILD)' --prefix=/ --libdir=lib $(MESON_OPTIONS)

need-%:
	@scripts/install-packages $*
