# For scripts that build a network of their own. Source tap.sh and pair.sh first.
# shellcheck shell=bash

# enter_own_network ARGUMENT...: runs the script again in a new network namespace, as its root.
enter_own_network() {
	local options=(--net)

	if [[ ${IN_OWN_NETWORK-} ]]; then
		ip link set lo up
		return
	fi
	((EUID == 0)) || options+=(--map-root-user)
	unshare "${options[@]}" true 2>/dev/null || skip_script "no network namespaces"
	IN_OWN_NETWORK=1 exec unshare "${options[@]}" "$0" "$@"
}

# What goes before a command that must have no privilege.
# shellcheck disable=SC2034
unprivileged=(setpriv --no-new-privs --bounding-set=-all --inh-caps=-all)
