#!/usr/bin/env bash
# Programs that come by libibverbs in unusual ways.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

programs=$(dirname "$VERBENA")/tests/preload

moves_checked_data() {
	start_agent
	expect 0 "$VERBENA" run -- "$programs/demo-by-dlopen" --probe
	at_least "$(status '.counters | .bytes_sent + .direct_bytes')" $((8 << 20))
}

# a_client_that_loads NAME dlsym|dlvsym
a_client_that_loads() {
	[[ $(objdump -p "$programs/demo-by-dlopen") != *libibverbs* ]]
	LOAD_LIBRARY=$1 LOAD_WITH=$2 moves_checked_data
}

a_client_that_loads_by_full_path() {
	a_client_that_loads "$(pkg-config --variable=libdir libibverbs)/libibverbs.so.1" dlsym
}

a_client_whose_dlopen_passes_us_by() {
	LOAD_UNSEEN=1 a_client_that_loads libibverbs.so.1 dlvsym
}

dlopen_still_searches_the_callers_runpath() {
	mkdir plugins
	cc -shared -x c -o plugins/libplugin.so - <<<'int plugin;'
	# shellcheck disable=SC2016 # $ORIGIN is for the loader.
	cc -x c -o host -Wl,--enable-new-dtags,-rpath,'$ORIGIN/plugins' - <<-'END'
		#include <dlfcn.h>
		int main(void) { return !dlopen("libplugin.so", RTLD_NOW); }
	END
	expect 0 "$VERBENA" run -- ./host
}

# With a high vm.mmap_rnd_bits, a PIE may land where the sanitizer of gcc 12 wants its heap.
address_sanitizer_starts_and_still_finds_bugs() {
	cc -g -no-pie -fsanitize=address -x c -o program - -libverbs <<-'END'
		#include <infiniband/verbs.h>
		#include <stdio.h>
		int main(void)
		{
			struct ibv_device **devices = ibv_get_device_list(NULL);

			fputs(ibv_get_device_name(devices[0]), stderr);
			ibv_free_device_list(devices);
			return !devices[0];
		}
	END
	expect 1 "$VERBENA" run -- ./program
	matches "$err" "^verbena0.*heap-use-after-free"
}

check a_client_that_loads libibverbs.so dlvsym
check a_client_that_loads libibverbs.so.1 dlvsym
check a_client_that_loads libibverbs.so.1 dlsym
check a_client_that_loads_by_full_path
check a_client_whose_dlopen_passes_us_by
check dlopen_still_searches_the_callers_runpath
check address_sanitizer_starts_and_still_finds_bugs
finish
