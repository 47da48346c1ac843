/* PortInfo, through which a subnet manager addresses a port and moves it between its states. */
#include "mgmt/agents/agents.h"
#include "mgmt/joiner.h"

/* In place of a width or a speed to enable. */
enum {
	ALL_WIDTHS = 0xff,
	ALL_SPEEDS = 0xf,
	NO_EXTENDED_SPEEDS = 0x1e,
	ALL_EXTENDED_SPEEDS = 0x1f,
};

static uint16_t violations(uint64_t total, uint64_t cleared)
{
	return (uint16_t)min_u64(total - min_u64(total, cleared), UINT16_MAX);
}

struct port_info port_info_get(const struct subnet_port *port)
{
	struct port_info info = port->info;

	if (port == port->node->end) {
		const struct link_counters totals = port_totals(port);

		info.p_key_violations =
			violations(totals.pkey_violations, port->cleared.pkey_violations);
		info.q_key_violations =
			violations(totals.qkey_violations, port->cleared.qkey_violations);
	}
	return info;
}

/* A link has one width and one speed, so a mask without those cannot be obeyed. */
static bool can_enable(uint8_t wanted, uint8_t all, uint8_t supported, uint8_t active)
{
	return !wanted || wanted == all || (!(wanted & ~supported) && (wanted & active) == active);
}

static void enable(uint8_t *enabled, uint8_t wanted, uint8_t supported)
{
	if (wanted)
		*enabled = wanted & supported;
}

static bool can_enter(const struct port_info *info, const struct port_info *wanted)
{
	switch (wanted->state) {
	case IBV_PORT_NOP:
	case IBV_PORT_DOWN:
		return true;
	case IBV_PORT_ARMED:
	case IBV_PORT_ACTIVE:
		return info->state == wanted->state - 1;
	default:
		return false;
	}
}

static bool link_settings_are_valid(const struct port_info *info, const struct port_info *wanted)
{
	uint8_t extended = wanted->extended_speed_enabled;

	return can_enable(wanted->width_enabled, ALL_WIDTHS, info->width_supported,
			  info->width_active) &&
	       can_enable(wanted->speed_enabled, ALL_SPEEDS, info->speed_supported,
			  info->speed_active) &&
	       (can_enable(extended, ALL_EXTENDED_SPEEDS, info->extended_speed_supported,
			   info->extended_speed_active) ||
		(extended == NO_EXTENDED_SPEEDS && !info->extended_speed_active)) &&
	       (!wanted->physical_state || wanted->physical_state == PHYSICAL_POLLING ||
		wanted->physical_state == PHYSICAL_DISABLED) &&
	       (!wanted->link_down_default || wanted->link_down_default == PHYSICAL_POLLING) &&
	       wanted->neighbor_mtu >= IBV_MTU_256 && wanted->neighbor_mtu <= info->mtu_cap &&
	       wanted->operational_vls <= info->vl_cap && can_enter(info, wanted);
}

static bool addresses_are_valid(const struct port_info *wanted)
{
	return wanted->lid < FIRST_MULTICAST_LID && wanted->sm_lid < FIRST_MULTICAST_LID &&
	       !lid_path_bits(wanted->lid, wanted->lmc);
}

static void set_link_settings(struct port_info *info, const struct port_info *wanted)
{
	enable(&info->width_enabled, wanted->width_enabled, info->width_supported);
	enable(&info->speed_enabled, wanted->speed_enabled, info->speed_supported);
	enable(&info->extended_speed_enabled, wanted->extended_speed_enabled,
	       info->extended_speed_supported);
	info->neighbor_mtu = wanted->neighbor_mtu;
	info->vl_high_limit = wanted->vl_high_limit;
	info->vl_stall_count = wanted->vl_stall_count;
	info->hoq_life = wanted->hoq_life;
	info->physical_error_limit = wanted->physical_error_limit;
	info->overrun_limit = wanted->overrun_limit;
}

static void set_keys(struct subnet_port *port, const struct port_info *wanted)
{
	const struct link_counters totals = port_totals(port);
	struct port_info *info = &port->info;

	info->m_key = wanted->m_key;
	info->m_key_lease_s = wanted->m_key_lease_s;
	info->m_key_protection = wanted->m_key_protection;
	if (!wanted->m_key_violations)
		info->m_key_violations = 0;
	if (!wanted->p_key_violations)
		port->cleared.pkey_violations = totals.pkey_violations;
	if (!wanted->q_key_violations)
		port->cleared.qkey_violations = totals.qkey_violations;
}

static void set_addresses(struct subnet_port *port, const struct port_info *wanted)
{
	struct subnet *subnet = port->node->subnet;
	struct port_info *info = &port->info;

	if (info->lid != wanted->lid || info->lmc != wanted->lmc)
		subnet->routes_changed = subnet->needs_sweep = true;
	if (info->sm_lid != wanted->sm_lid)
		trap_hurry(port->node);
	info->gid_prefix = wanted->gid_prefix;
	info->lid = wanted->lid;
	info->lmc = wanted->lmc;
	info->sm_lid = wanted->sm_lid;
	info->sm_sl = wanted->sm_sl;
	info->subnet_timeout = wanted->subnet_timeout;
	port_publish(port);
	if (wanted->client_reregister && !port->node->forwarding)
		host_reregister(port->node);
}

/* A switch's port 0 has no link to take down. */
static void set_states(struct subnet_port *port, const struct port_info *wanted)
{
	if (!port->number)
		return;
	if (wanted->physical_state)
		port->info.physical_state = wanted->physical_state;
	if (wanted->physical_state || wanted->state == IBV_PORT_DOWN)
		subnet_train_link(port);
	else if (wanted->state)
		port_set_state(port, wanted->state);
}

uint16_t port_info_set(struct subnet_port *port, const struct port_info *wanted)
{
	bool is_end = port == port->node->end;

	if (!link_settings_are_valid(&port->info, wanted) ||
	    (is_end && !addresses_are_valid(wanted)))
		return STATUS_BAD_VALUE;
	set_link_settings(&port->info, wanted);
	if (is_end) {
		set_keys(port, wanted);
		set_addresses(port, wanted);
	}
	set_states(port, wanted);
	return 0;
}
