#!/usr/bin/env bash
# Programs under the sanitizers of gcc and clang, and under Valgrind.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

subject=$(realpath "$(dirname "$0")/subject.c")
export ASAN_OPTIONS=detect_leaks=0:exitcode=9 MSAN_OPTIONS=exitcode=9
export TSAN_OPTIONS=die_after_fork=0:exitcode=9

# build TOOL: sets $command. TOOL is valgrind, or like gcc-address.
build() {
	local program=$VERBENA_DIR/.$1 compiler=("${1%-*}" "-fsanitize=${1#*-}") library=-libverbs

	# With a high vm.mmap_rnd_bits, these versions of the sanitizers find their addresses taken.
	command=(setarch --addr-no-randomize "$program")
	if [[ $1 == valgrind ]]; then
		compiler=(gcc)
		command=(valgrind --quiet --error-exitcode=9 "$program")
	elif ! setarch --addr-no-randomize true 2>/dev/null; then
		skip "address randomisation cannot be turned off here"
	fi
	# The real library loads libnl, which is not built for MemorySanitizer.
	[[ $1 != *-memory ]] || library=$(dirname "$VERBENA")/libverbena.so
	[[ -e $program ]] || "${compiler[@]}" -gdwarf-4 -pthread "$subject" -o "$program" "$library"
}

# is_silent TOOL [OPTION...]
is_silent() {
	build "$1"
	expect 0 "$VERBENA" run "${@:2}" -- "${command[@]}" correct
	equals "$err" ""
}

is_silent_over_udp() {
	local network=127.$((RANDOM % 200 + 20)).$((RANDOM % 250))

	PEER_ROCE=$network.2 is_silent "$1" --roce "$network.3"
}

# finds TOOL MISTAKE WORDS [OPTION...]: the report has the line that the subject marks.
finds() {
	build "$1"
	expect 9 "$VERBENA" run "${@:4}" -- "${command[@]}" "$2"
	contains "$err" "$3"
	contains "$err" "subject.c:$(grep -nF "/* $2 */" "$subject" | cut -d: -f1)"
}

# Programs that look at a buffer too early often work, so it takes --check to stop them.
overlooks() {
	build "$1"
	expect 0 "$VERBENA" run -- "${command[@]}" "$2"
}

for tool in valgrind {gcc,clang}-{address,thread} clang-memory; do
	check is_silent "$tool"
	check is_silent "$tool" --check
	check is_silent_over_udp "$tool"
done
for mistake in early_read reposted; do
	check finds gcc-address $mistake use-after-poison --check
	check finds valgrind $mistake "Invalid read" --check
	check overlooks gcc-address $mistake
done
for mistake in freed_target freed_source; do
	check finds gcc-address $mistake heap-use-after-free
	check finds gcc-address $mistake heap-use-after-free --check
	check finds valgrind $mistake "free'd"
done
check finds valgrind beyond_message uninitialised
check finds clang-memory beyond_message use-of-uninitialized-value
finish
