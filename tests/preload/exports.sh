#!/usr/bin/env bash
# What the library shows to the process that loads it. After a deliberate change, run
#	nm -D --defined-only build/libverbena.so | awk '$2 != "A" { print $3 }' | LC_ALL=C sort
# and make that the new exports.txt.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

library=$(dirname "$VERBENA")/libverbena.so
committed=$(realpath "$(dirname "$0")/exports.txt")

exports_of() {
	nm -D --defined-only "$1" | awk '$2 != "A" { print $3 }' | sort
}

exports_the_committed_list() {
	diff -u "$committed" <(exports_of "$library")
}

# A verb that we left out would run the stock code on our objects, and crash.
exports_every_public_verb_with_its_version() {
	local stock

	stock=${STOCK_LIBIBVERBS:-$(pkg-config --variable=libdir libibverbs)/libibverbs.so}
	exports_of "$stock" | grep '@@IBVERBS_1\.' >public
	at_least "$(wc -l <public)" 75
	equals "$(comm -23 public <(exports_of "$library"))" ""
}

# The dynamic loader is part of libc.
needs_only_libc() {
	equals "$(objdump -p "$library" | awk '$1 == "NEEDED" && $2 !~ /^ld-linux/ { print $2 }')" \
		libc.so.6
}

leaves_the_stack_not_executable() {
	matches "$(readelf -lW "$library" | grep GNU_STACK)" " RW +0x"
}

check exports_the_committed_list
check exports_every_public_verb_with_its_version
check needs_only_libc
check leaves_the_stack_not_executable
finish
