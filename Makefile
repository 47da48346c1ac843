# The everyday commands. Each installs what it lacks (scripts/packages.txt); Meson does the rest.
#
#   make           build $(BUILD)/verbena and its library
#   make demo      move checked data between two processes
#   make test      run the tests; TESTS='--suite cli' selects, as for `meson test`
#   make lint      check format, layers and static analysis; FILES='a.c b.c' selects
#   make sanitize  run the unit tests under AddressSanitizer and UBSan
#   make format    lay out the C sources
#   make bench     measure stock programs beside their peers; ROWS='send_lat' selects

BUILD ?= build
MESON_OPTIONS ?=

.PHONY: all demo test sanitize lint format bench clean configure
.NOTPARALLEL:

all: configure
	@meson compile -C '$(BUILD)'

demo: all
	@'$(BUILD)/verbena' demo

test: need-test all
	@scripts/run-tests '$(BUILD)' $(TESTS)

# With a high vm.mmap_rnd_bits, a PIE may land where the sanitizer of gcc 12 wants its heap.
sanitize: need-build need-test
	@scripts/configure '$(BUILD)/sanitized' -Db_sanitize=address,undefined -Db_lundef=false \
		-Dc_args=-fno-sanitize-recover=all -Dc_link_args=-no-pie
	@meson test -C '$(BUILD)/sanitized' --suite unit --print-errorlogs

lint: need-test need-lint all
	@scripts/lint '$(BUILD)' $(FILES)

format: need-lint
	@scripts/sources c | xargs clang-format -i

bench: need-bench all
	@VERBENA='$(BUILD)/verbena' tests/with-fabric bench/run $(ROWS)

clean:
	rm -rf '$(BUILD)'

configure: need-build
	@scripts/configure '$(BUILD)' $(MESON_OPTIONS)

need-%:
	@scripts/install-packages $*
