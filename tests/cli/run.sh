#!/usr/bin/env bash
# `verbena run` and `verbena env`.
# shellcheck disable=SC2016 # The dollars in single quotes are for the shell under test.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

home=$(dirname "$VERBENA")
library=$home/libverbena.so

install_in() {
	mkdir -p "$1"
	cp "$VERBENA" "$home/verbena-agent" "$library" "$1"
}

becomes_the_command() {
	expect 0 sh -c 'echo $$; exec "$0" run -- sh -c "echo \$\$"' "$VERBENA"
	equals "${out%$'\n'*}" "${out#*$'\n'}"
	expect 42 "$VERBENA" run -- sh -c 'exit 42'
	expect $((128 + 15)) "$VERBENA" run -- sh -c 'kill -TERM $$'
}

passes_arguments_and_streams_untouched() {
	expect 0 "$VERBENA" run printf '<%s>' --fabric -- "" "a b" --help
	equals "$out" "<--fabric><--><><a b><--help>"
	equals "$(echo hello | "$VERBENA" run cat)" hello
}

fails_as_shells_do() {
	touch plain
	expect 127 "$VERBENA" run -- no-such-program
	contains "$err" "cannot run 'no-such-program'"
	expect 127 "$VERBENA" run -- --help
	expect 126 "$VERBENA" run -- ./plain
	expect 126 "$VERBENA" run -- /
}

a_program_without_rdma_gains_no_thread_or_descriptor() {
	expect 0 "$VERBENA" run -- sh -c 'ls /sys/class /dev >/dev/null; ls /proc/$$/task /proc/$$/fd'
	equals "$(grep -c '^[0-9]' .out)" "$(sh -c 'ls /proc/$$/task /proc/$$/fd; :' | grep -c '^[0-9]')"
	equals "$err" ""
	await test ! -e "$VERBENA_DIR/$VERBENA_FABRIC"
}

takes_options_in_any_order_and_form() {
	expect 0 "$VERBENA" run --direct-copy=off --host x --fabric=f --host a=127.0.0.9 \
		printenv VERBENA_FABRIC VERBENA_HOST VERBENA_DIRECT_COPY
	equals "$out" $'f\na=127.0.0.9\noff'
}

keeps_other_preloads() {
	LD_PRELOAD="libm.so.6 libresolv.so.2" expect 0 "$VERBENA" run printenv LD_PRELOAD
	equals "$out" "$library:libm.so.6 libresolv.so.2"
	LD_PRELOAD="libm.so.6:$library" expect 0 "$VERBENA" run printenv LD_PRELOAD
	equals "$out" "libm.so.6:$library"
}

nests_and_inherits() {
	expect 0 "$VERBENA" run --fabric f --host a "$VERBENA" run --host b \
		printenv LD_PRELOAD VERBENA_FABRIC VERBENA_HOST
	equals "$out" "$library"$'\nf\nb'
}

replaces_the_library_of_another_installation() {
	install_in other
	expect 0 "$VERBENA" run other/verbena run printenv LD_PRELOAD
	equals "$out" "$(realpath other)/libverbena.so"
}

makes_its_directory_absolute() {
	VERBENA_DIR=here expect 0 "$VERBENA" run printenv VERBENA_DIR
	equals "$out" "$(pwd -P)/here"
}

works_through_a_link_in_the_path() {
	mkdir bin
	ln -s "$VERBENA" bin/vb
	PATH=$PWD/bin:$PATH expect 0 vb run ibv_devices
	contains "$out" verbena0
}

works_from() {
	install_in "$1"
	expect 0 "$1/verbena" run "$PWD/$1/verbena" run env -C / ibv_devices
	contains "$out" verbena0
	equals "$err" ""
	expect 0 sh -c 'eval "$("$0" env)" && ibv_devices' "$1/verbena"
	contains "$out" verbena0
}

says_why_it_cannot_work_from() {
	install_in "$1"
	expect 125 "$1/verbena" run true
	contains "$err" "move Verbena"
	expect 1 "$1/verbena" env
	equals "$out" ""
}

says_that_the_library_is_missing() {
	cp "$VERBENA" .
	expect 125 ./verbena run true
	contains "$err" "libverbena.so, which belongs beside this command"
}

env_gives_what_run_gives() {
	local options=(--fabric f --host "a=127.0.0.9" --direct-copy on) bare=(env -i VERBENA_DIR="$VERBENA_DIR")

	equals "$("${bare[@]}" sh -c 'eval "$("$0" env "$@")"; export -p' "$VERBENA" "${options[@]}")" \
		"$("${bare[@]}" "$VERBENA" run "${options[@]}" sh -c 'unset VERBENA_ADMISSION; export -p')"
}

env_quotes_what_it_prints() {
	local odd=$PWD/$'it\'s "$(touch oops)" `touch oops` \\ \n;'

	VERBENA_DIR=$odd expect 0 "$VERBENA" env
	for shell in sh bash; do
		equals "$("$shell" -c 'eval "$0"; printenv VERBENA_DIR' "$out")" "$odd"
	done
	[[ ! -e oops ]]
}

check becomes_the_command
check passes_arguments_and_streams_untouched
check fails_as_shells_do
check a_program_without_rdma_gains_no_thread_or_descriptor
check takes_options_in_any_order_and_form
check keeps_other_preloads
check nests_and_inherits
check replaces_the_library_of_another_installation
check makes_its_directory_absolute
check works_through_a_link_in_the_path
check works_from "My Tools"
check works_from "it's"
check says_why_it_cannot_work_from "a:b"
check says_why_it_cannot_work_from '$LIB'
check says_that_the_library_is_missing
check env_gives_what_run_gives
check env_quotes_what_it_prints
finish
