#!/usr/bin/env bash
# Programs that come by libibverbs in unusual ways.
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

programs=$(dirname "$VERBENA")/tests/preload
sources=$(realpath "$(dirname "$0")")
stock=$(pkg-config --variable=libdir libibverbs)/libibverbs.so.1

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
	a_client_that_loads "$stock" dlsym
}

a_client_whose_dlopen_passes_us_by() {
	LOAD_UNSEEN=1 a_client_that_loads libibverbs.so.1 "$1"
}

# a_client_that_loads_a_renamed_copy dlsym|dlvsym: as auditwheel puts one into a wheel.
a_client_that_loads_a_renamed_copy() {
	sed 's/libibverbs\.so\.1/libib-12ab.so.1/g' "$stock" >libib-12ab.so.1
	a_client_that_loads "$PWD/libib-12ab.so.1" "$1"
}

a_library_keeps_its_own_function_with_the_name_of_a_verb() {
	cc -shared -x c -o libown.so - -Wl,--no-as-needed -libverbs <<<'int ibv_fork_init() { return 7; }'
	expect 7 "$VERBENA" run -- /usr/bin/python3 -c \
		'import ctypes; exit(ctypes.CDLL("./libown.so").ibv_fork_init())'
}

# a_deeply_bound_plugin lazy|now [CC_OPTION]. The host never links an RDMA library.
a_deeply_bound_plugin() {
	cc -shared -fPIC -o plugin.so "$sources/plugin.c" "-Wl,-z,relro,-z,$1" "${@:2}" -lrdmacm -libverbs
	cc -rdynamic -x c -o host - <<-'END'
		#include <dlfcn.h>
		const char *whose(void) { return "host"; }
		int main(void)
		{
			void *plugin = dlopen("./plugin.so", RTLD_LAZY | RTLD_DEEPBIND);

			((void (*)(void))dlsym(plugin, "describe"))();
			return dlclose(plugin) || dlopen("./plugin.so", RTLD_LAZY | RTLD_NOLOAD);
		}
	END
	expect 0 "$VERBENA" run -- ./host
	equals "$out" "whose=plugin constructor=1 table=1 default=1 loaded=1 sysfs=0 cm=verbena0"
}

a_later_plugin_without_the_flag_still_binds_to_its_host() {
	cc -shared -fPIC -x c -o plugin.so - -libverbs <<<'int ibv_fork_init(); int f() { return ibv_fork_init(); }'
	cc -rdynamic -x c -o host - <<-'END'
		#include <dlfcn.h>
		int ibv_fork_init(void) { return 7; }
		int main(void)
		{
			dlopen("libm.so.6", RTLD_NOW | RTLD_DEEPBIND);
			return ((int (*)(void))dlsym(dlopen("./plugin.so", RTLD_LAZY), "f"))();
		}
	END
	expect 7 "$VERBENA" run -- ./host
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
check a_client_that_loads librdmacm.so.1 dlsym
check a_client_that_loads librdmacm.so.1 dlvsym
check a_client_that_loads_a_renamed_copy dlsym
check a_client_that_loads_a_renamed_copy dlvsym
check a_client_whose_dlopen_passes_us_by dlsym
check a_client_whose_dlopen_passes_us_by dlvsym
check a_library_keeps_its_own_function_with_the_name_of_a_verb
check a_deeply_bound_plugin lazy
check a_deeply_bound_plugin now
check a_deeply_bound_plugin now -fno-plt
check a_later_plugin_without_the_flag_still_binds_to_its_host
check dlopen_still_searches_the_callers_runpath
check address_sanitizer_starts_and_still_finds_bugs
finish
