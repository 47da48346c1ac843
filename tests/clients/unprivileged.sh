# In place of lib/tap.sh, for programs that are to show that they need no privilege. Root starts the
# script again as nobody, if nobody can reach the build.
# shellcheck shell=bash

as_nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)
if ((EUID == 0)) && "${as_nobody[@]}" test -x "$VERBENA" -a -x "$0" 2>/dev/null; then
	exec "${as_nobody[@]}" env HOME=/nonexistent "$(dirname "$0")/../with-fabric" "$0" "$@"
fi

# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"
