# What every shell test sources. It runs under with-fabric, and speaks TAP:
#
#	refuses_nonsense() {
#		expect 2 "$VERBENA" nonsense
#		contains "$err" "no subcommand"
#	}
#	check refuses_nonsense
#	finish
#
# A case runs in a subshell, in an empty directory, with a fabric of its own, and fails at the first
# command that does. A pattern as the script's argument selects cases by name.
# shellcheck shell=bash

: "${VERBENA:?run this under tests/with-fabric}" "${VERBENA_DIR:?}"
export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin
VERBENA=$(realpath "$VERBENA")
tap_pattern=${1:-*}
known_mistakes=$(realpath "$(dirname "${BASH_SOURCE[0]}")/known.supp")
tap_count=0
tap_failures=0
TIME_LIMIT_S=${TIME_LIMIT_S:-120}

run_case() {
	set -eEuo pipefail
	shopt -s inherit_errexit
	trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
	trap end_jobs EXIT
	export VERBENA_FABRIC=case$tap_count
	cd "$1" || exit
	"${@:2}"
}

# check FUNCTION [ARGUMENT...]: one case, named by its words.
check() {
	local name=${*//$'\n'/ } scratch=$VERBENA_DIR/.case$((tap_count + 1))

	# shellcheck disable=SC2053 # It is a pattern.
	[[ $name == $tap_pattern ]] || return 0
	tap_count=$((tap_count + 1))
	mkdir "$scratch"
	(run_case "$scratch" "$@") >"$scratch.log" 2>&1 </dev/null
	case $? in
	0) echo "ok $tap_count - $name" ;;
	77) echo "ok $tap_count - $name # SKIP $(tail -n 1 "$scratch.log")" ;;
	*)
		tap_failures=$((tap_failures + 1))
		echo "not ok $tap_count - $name"
		sed 's/^/# /' "$scratch.log"
		;;
	esac
}

# checked FUNCTION [ARGUMENT...]: the same case under the checker, which must find no new error.
checked() {
	export VERBENA_CHECK=races VERBENA_REPORT=$PWD/.findings VERBENA_SUPPRESS=$known_mistakes
	: >"$VERBENA_REPORT"
	"$@"
	equals "$(jq -c 'select(.severity == "error" and .type == "finding")' "$VERBENA_REPORT")" ""
}

# The last line of a script, which gives it its status.
finish() {
	echo "1..$tap_count"
	((tap_failures == 0))
}

end_jobs() {
	local job

	for job in $(jobs -pr); do
		kill "$job" 2>/dev/null || true
	done
}

fail() {
	echo "$*" >&2
	exit 1
}

skip() {
	echo "$*"
	exit 77
}

skip_script() {
	echo "1..0 # SKIP $*"
	exit
}

# expect STATUS COMMAND...: runs COMMAND, and leaves its output in $out and $err.
expect() {
	local wanted=$1 status=0

	shift
	timeout "$TIME_LIMIT_S" "$@" >.out 2>.err || status=$?
	out=$(<.out) err=$(<.err)
	((status == wanted)) || fail "$*: status $status, not $wanted"$'\n'"$out"$'\n'"$err"
}

equals() {
	[[ $1 == "$2" ]] || fail "got '$1', not '$2'"
}

contains() {
	[[ $1 == *"$2"* ]] || fail "no '$2' in: $1"
}

matches() {
	[[ $1 =~ $2 ]] || fail "nothing like '$2' in: $1"
}

at_least() {
	(($1 >= $2)) || fail "got $1, which is less than $2"
}

# await COMMAND...: returns as soon as COMMAND succeeds.
await() {
	local deadline=$((SECONDS + TIME_LIMIT_S))

	until "$@"; do
		((SECONDS < deadline)) || fail "waited in vain for: $*"
		sleep 0.01
	done
}

# Gives the case's fabric an agent that stays, and so keeps its counters. Sets $agent to its pid.
start_agent() {
	rm -f .agent
	"$VERBENA" agent >.agent &
	# shellcheck disable=SC2034
	agent=$!
	await grep -qs ready .agent
}

subcommands() {
	"$VERBENA" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z-]*\) .*/\1/p'
}

# demo_has_passed OUTPUT: up to the report of its mistake, with source lines.
demo_has_passed() {
	contains "$1" "Every byte was checked"
	matches "$1" "mr-stale-rkey.*posted at +side_post side\.c:[0-9]+"
}

# status FILTER: what jq makes of the fabric's status.
status() {
	"$VERBENA" status --json | jq -r "$1"
}
