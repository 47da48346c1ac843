/* Puts the engine together from the device's parts, and takes it apart. */
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/shm.h"
#include "device/fault/injector.h"
#include "device/memory/translation.h"
#include "device/notices.h"
#include "device/objects/pd.h"
#include "device/progress/thread.h"
#include "device/queues/admission.h"
#include "device/queues/lane_assign.h"
#include "device/queues/qp.h"
#include "device/queues/status_export.h"
#include "device/queues/xrc.h"

static void init(struct engine *engine)
{
	struct session *session = &engine->session;

	engine->transport_ops = &qp_transport_ops;
	engine->user.ops = &admission_ops;
	engine->doorbell = session_doorbell(session, session->self.process);
	lanes_init(engine);
	numbers_init(&engine->numbers);
	status_handles_init(&engine->handles);
	list_init(&engine->wakeup.deferred);
	list_init(&engine->xrc_qps);
	list_init(&engine->groups);
	engine->pds.limit = MAX_PD;
	engine->keys = (struct key_table){
		.ids.limit = MAX_MR + MAX_MW,
		.salt = hash_u64(session->self.process),
	};
	engine->keys.device_of = pd_find_device;
	memory_serve_keys(&engine->keys, session->settings.direct_copy != DIRECT_COPY_OFF);
	notices_init(engine);
	for (uint32_t index = 0; index < session->devices->count; index++)
		device_init(&engine->devices[index], session, (uint8_t)index);
}

/* Whoever can reach the port may try keys. */
static int hide_keys(struct engine *engine)
{
	uint64_t random[2];
	long size = sys_call(getrandom, random, sizeof(random), 0);

	if (size != sizeof(random))
		return log_fail(-EIO, "the system gives no random numbers for RoCE's keys");
	engine->keys.salt = random[0];
	engine->keys.secret = engine->session.view->key_secret = random[1] | 1;
	return 0;
}

static int start(struct engine *engine)
{
	int error = link_stack_start(&engine->links, &engine->session, &engine->user,
				     &engine->lanes[0].link);

	if (!error && engine->links.udp)
		error = hide_keys(engine);
	if (!error)
		error = injector_start(engine);
	return error ? error : thread_start(engine);
}

static void destroy(struct engine *engine)
{
	xrc_forget_proxies(engine);
	link_stack_stop(&engine->links);
	injector_stop(engine);
	idtable_clear(&engine->pds);
	idtable_clear(&engine->keys.ids);
	numbers_destroy(&engine->numbers);
	status_handles_destroy(&engine->handles);
	session_leave(&engine->session);
	pages_free(engine, sizeof(*engine));
}

static int create(struct engine **created)
{
	struct settings settings;
	struct engine *engine;
	int error = settings_from_environment(&settings);

	if (error)
		return error;
	engine = pages_alloc(sizeof(*engine));
	if (!engine)
		return log_fail(-ENOMEM, "no memory for the adapter");
	error = session_join(&engine->session, &settings);
	if (error) {
		pages_free(engine, sizeof(*engine));
		return error;
	}
	init(engine);
	error = start(engine);
	if (error)
		destroy(engine);
	else
		*created = engine;
	return error;
}

static void stop_and_destroy(struct engine *engine)
{
	thread_stop(engine);
	destroy(engine);
}

static void catch_up(struct engine *engine)
{
	progress_run(engine);
	progress_tick(engine, clock_now_ns());
}

const struct engine_ops engine_ops = {
	.create = create,
	.destroy = stop_and_destroy,
	.catch_up = catch_up,
	.show_progress = qp_show_schedule,
	.take_notices = notices_take,
	.forget_peers = xrc_take_notice,
	.signal_deferred = event_queues_signal_deferred,
	.fail_after_overrun = qps_fail_after_overrun,
	.assign_lanes = lanes_assign,
};
