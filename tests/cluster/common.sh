# What the tests of `verbena cluster` share. Root runs them as the user nobody.
# shellcheck shell=bash
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

# shellcheck disable=SC2034
tests=$(realpath "$(dirname "$0")/..")
as_user=()
if ((EUID == 0)); then
	# That user may be unable to read the build directory.
	mkdir "$VERBENA_DIR/.bin"
	cp -RL "$VERBENA" "$(dirname "$VERBENA")"/{verbena-agent,verbena-report,libverbena.so,profiles} \
		"$VERBENA_DIR/.bin"
	chmod -R a+rX "$VERBENA_DIR"
	VERBENA=$VERBENA_DIR/.bin/verbena
	as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
fi
PATH=$(dirname "$VERBENA"):$PATH
# Remote commands are written for bash, and the user nobody has no shell of its own.
export SHELL=$BASH TIME_LIMIT_S
"${as_user[@]}" unshare --map-root-user --pid --net --fork --mount-proc true 2>/dev/null ||
	skip_script "user namespaces are forbidden"

# as_it_is FUNCTION [ARGUMENT...]: a case with a home, and with fabrics in a directory of its own.
as_it_is() {
	chmod 777 .
	export HOME=$PWD VERBENA_DIR=$PWD/fabrics
	unset VERBENA_FABRIC
	"$@"
}

# script_of FUNCTION [ARGUMENT...]: the text of a script that calls it, with all our functions.
script_of() {
	echo "set -eEuo pipefail"
	declare -f
	# shellcheck disable=SC2016
	echo 'trap '\''echo "failed: $BASH_COMMAND" >&2'\'' ERR'
	printf '%q ' "$@"
}

# cluster STATUS ARGUMENT...: like expect.
cluster() {
	expect "$1" "${as_user[@]}" verbena cluster "${@:2}"
}

# inside OPTIONS FUNCTION [ARGUMENT...]: a case that runs on node1.
inside() {
	script_of "${@:2}" >.script
	# shellcheck disable=SC2086 # They are several words.
	as_it_is timeout "$TIME_LIMIT_S" "${as_user[@]}" verbena cluster $1 -- bash .script
}

listens() {
	[[ $(ssh "$1" ss -Htln "sport = :$2") ]]
}

# sent_by HOST: the bytes that its adapter has moved.
sent_by() {
	status ".hosts[] | select(.name == \"$1\").counters | .bytes_sent + .direct_bytes"
}

has_sent() {
	(($(sent_by "$1") >= $2))
}
