#!/usr/bin/env bash
# The command line itself: help, and what is refused.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

manual=$(realpath "$(dirname "$0")/../../docs")

prints_its_version() {
	expect 0 "$VERBENA" --version
	matches "$out" '^verbena [0-9]+\.[0-9]+\.[0-9]+$'
}

without_arguments_shows_help_and_fails() {
	expect 2 "$VERBENA"
	contains "$err" "Usage: verbena"
	equals "$out" ""
}

every_subcommand_has_help_with_examples() {
	at_least "$(subcommands | wc -l)" 7
	for name in $(subcommands); do
		expect 0 "$VERBENA" "$name" --help
		matches "$out" "^Usage: verbena $name .*Examples:.*verbena $name"
		equals "$("$VERBENA" help "$name")" "$out"
	done
}

the_manual_has_every_subcommand_and_option() {
	for name in $(subcommands); do
		grep -rqF "verbena $name" "$manual" || fail "docs/ lacks 'verbena $name'"
		for option in $("$VERBENA" "$name" --help | grep -oP '^  (-., )?\K--[a-z-]+'); do
			grep -rqe "$option" "$manual" || fail "docs/ lacks $name's $option"
		done
	done
}

# refuses REASON ARGUMENT...: with status 2 and one line.
refuses() {
	expect 2 "$VERBENA" "${@:2}"
	contains "$err" "$1"
	equals "$(wc -l <.err)" 1
	equals "$out" ""
}

refuses_a_name_that_is_too_long() {
	expect 0 "$VERBENA" env --fabric "$(printf '%063d' 0)"
	refuses "1 to 63" env --fabric "$(printf '%064d' 0)"
	refuses "1 to 63" env --host "$(printf '%0100000d' 0)"
}

refuses_a_bad_variable_unless_an_option_replaces_it() {
	VERBENA_DIRECT_COPY=maybe refuses "VERBENA_DIRECT_COPY is 'maybe'" run true
	VERBENA_DIRECT_COPY=maybe expect 0 "$VERBENA" run --direct-copy off true
}

keeps_control_characters_from_the_terminal() {
	refuses "'a?[2J?b'" env --fabric $'a\e[2J\nb'
}

fails_if_the_output_is_lost() {
	expect 1 sh -c '"$@" >/dev/full' - "$VERBENA" env
	contains "$err" "No space left"
}

check prints_its_version
check without_arguments_shows_help_and_fails
check every_subcommand_has_help_with_examples
check the_manual_has_every_subcommand_and_option
check refuses "start with one of run, env" frobnicate
check refuses "start with one of run, env" help frobnicate
check refuses "start with one of run, env" --fabric a run true
check refuses "no option '--fab'; it takes --error-exitcode, --require-traffic" run --fab a true
check refuses "no option '--fabrics=a'" run --fabrics=a true
check refuses "no option '-x'" run -x true
check refuses "no option '--host'" down --host a
check refuses "needs a command" run
check refuses "needs a command" run --fabric a --
check refuses "--fabric needs a value" run --fabric
check refuses "--fabric is '', but takes a name" run --fabric= true
check refuses "--fabric is '../a', but takes a name" run --fabric ../a true
check refuses "--fabric is '--', but takes a name" run --fabric -- true
check refuses "--host is 'a b', but takes NAME or NAME=ADDRESS" run --host "a b" true
check refuses "unicast IP address" run --host a=127.0.0.256 true
check refuses "unicast IP address" run --host a= true
check refuses "--direct-copy is 'yes', but takes auto, on or off" run --direct-copy=yes true
check refuses "--json takes no value" status --json=1
check refuses "does not expect 'now'" down now
check refuses "does not expect 'two'" doctor one two
check refuses_a_name_that_is_too_long
check refuses_a_bad_variable_unless_an_option_replaces_it
check keeps_control_characters_from_the_terminal
check fails_if_the_output_is_lost
finish
