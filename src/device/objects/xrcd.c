#include "device/objects/xrcd.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/log.h"
#include "device/objects/profile_limits.h"

static int destroy_object(struct object *object)
{
	return xrcd_close(&container_of(object, struct xrcd, object)->ibv);
}

static int add(struct xrcd *xrcd, int flags)
{
	struct ibv_context *context = xrcd->ibv.context;
	const struct xrcd_request request = {
		.device = xrcd->file.device,
		.inode = xrcd->file.inode,
		.has_file = xrcd->file.fd >= 0,
		.flags = (uint32_t)flags,
		.adapter = device_of(context)->index,
	};
	struct message message;
	int error =
		object_enter_new(context, &xrcd->object, &xrcd->ibv, OBJECT_XRCD, destroy_object);

	if (error)
		return error;
	message_init(&message, REQUEST_XRCD_OPEN, &request, sizeof(request));
	error = engine_call_agent(engine_of(context), &message, sizeof(xrcd->domain));
	if (error) {
		object_abandon(context, &xrcd->object);
		return error;
	}
	memcpy(&xrcd->domain, message.body, sizeof(xrcd->domain));
	engine_leave(engine_of(context));
	return 0;
}

static int hold_file(struct xrcd *xrcd, int fd)
{
	int copy = (int)sys_call(fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	if (copy < 0)
		return log_fail(copy, "cannot open an XRC domain through descriptor %d: %s", fd,
				strerror(-copy));
	guarded_fd_adopt(&xrcd->file, copy);
	return 0;
}

static void free_xrcd(struct xrcd *xrcd)
{
	guarded_fd_close(&xrcd->file);
	free(xrcd);
}

int context_prepare_xrc(struct ibv_context *context)
{
	int error = context_enter(context);

	if (error)
		return error;
	engine_leave(engine_of(context));
	return session_map_xrc_table(&engine_of(context)->session);
}

int xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
	      struct ibv_xrcd **opened)
{
	struct xrcd *xrcd;
	int error;

	context_claim(context);
	if (feature_check(context, "XRC", KEY_xrc))
		return -EOPNOTSUPP;
	if (device_of(context)->ports[0].is_ethernet)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED, "an Ethernet port has no XRC");
	if (attr->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED)
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED, "comp_mask 0x%x has unknown bits",
				   attr->comp_mask);
	if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "an XRC domain needs both fd and oflags");
	error = context_prepare_xrc(context);
	if (error)
		return error;
	xrcd = malloc(sizeof(*xrcd));
	if (!xrcd)
		return -ENOMEM;
	*xrcd = (struct xrcd){ .ibv.context = context, .file.fd = -1 };
	error = attr->fd == -1 ? 0 : hold_file(xrcd, attr->fd);
	if (!error)
		error = add(xrcd, attr->oflags);
	if (error)
		free_xrcd(xrcd);
	else
		*opened = &xrcd->ibv;
	return error;
}

int xrcd_close(struct ibv_xrcd *ibv)
{
	struct engine *engine = engine_of(ibv->context);
	struct xrcd *xrcd = to_xrcd(ibv);
	int error = object_enter_last(ibv->context, &xrcd->object);
	struct message message;

	if (error)
		return error;
	engine_leave(engine);
	/* If the agent has gone, so has its record. */
	message_init(&message, REQUEST_XRCD_CLOSE, &xrcd->domain, sizeof(xrcd->domain));
	session_call(&engine->session, &message, 0, 0);
	free_xrcd(xrcd);
	return 0;
}
