# The everyday commands. Each installs what it lacks (scripts/packages.txt); Meson does the rest.
#
#   make         build $(BUILD)/verbena and its library
#   make demo    move checked data between two processes
#   make test    run the tests; TESTS='--suite cli' selects, as for `meson test`
#   make lint    check format, layers and static analysis; FILES='a.c b.c' selects
#   make format  lay out the C sources
#   make bench   measure stock programs beside their peers; ROWS='send_lat' selects

BUILD ?= build
MESON_OPTIONS ?=

.PHONY: all demo test lint format bench clean configure
.NOTPARALLEL:

all: configure
	@meson compile -C '$(BUILD)'

demo: all
	@'$(BUILD)/verbena' demo

test: need-test all
	@scripts/run-tests '$(BUILD)' $(TESTS)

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
