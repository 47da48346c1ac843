#!/usr/bin/env bash
# The libraries that `newest` has installed in $NEWEST_PREFIX.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

libraries=${NEWEST_PREFIX:?}/lib

# Each with its default version.
public_symbols() {
	nm -D --defined-only "$1" | awk '$3 ~ /@@IBVERBS_1\./ { print $3 }' | sort
}

# The stock function would take our objects for its own, and crash.
every_public_symbol_of_libibverbs_is_ours() {
	public_symbols "$libraries/libibverbs.so.1" >theirs
	public_symbols "$(dirname "$VERBENA")/libverbena.so" >ours
	at_least "$(wc -l <theirs)" 94
	equals "$(comm -23 theirs ours)" ""
}

# program_loads PROGRAM LIBRARY
program_loads() {
	local path

	path=$(ldd "$(command -v "$1")" | awk -v name="$2" '$1 == name { print $3 }')
	equals "$(realpath "$path")" "$(realpath "$libraries/$2")"
}

check every_public_symbol_of_libibverbs_is_ours
check program_loads ibv_devinfo libibverbs.so.1
check program_loads rping librdmacm.so.1
check program_loads ucx_perftest libucp.so.0
LD_LIBRARY_PATH=$libraries check program_loads fi_pingpong libfabric.so.1
finish
