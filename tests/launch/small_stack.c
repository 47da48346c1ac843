/*
 * Makes the deepest calls, correctly and wrongly, each on a stack that is painted to show how much
 * of it was used. Prints the figures, and fails if a 24 KiB thread would have too little left.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <string.h>
#include <unistd.h>

#include "../../examples/bugs/loopback.h"
#include "base/util.h"

/* With what glibc keeps on a thread's stack. The other 4 KiB are for the program. */
#define ALLOWED_BYTES (20 * 1024)
#define PAINT 0xa5

static struct rdma_event_channel *channel;
static struct rdma_cm_id *listener, *client, *server;
static struct ibv_mr *client_mr, *server_mr;
static char buffers[2][8192];

static void read_counter(void)
{
	char path[256], text[32];
	struct ibv_device **devices = ibv_get_device_list(NULL);

	must(devices && *devices, "ibv_get_device_list");
	snprintf(path, sizeof(path), "%.128s/ports/../ports/1/counters/port_xmit_data",
		 (*devices)->ibdev_path);
	must(read(open(path, O_RDONLY), text, sizeof(text)) > 0, path);
}

static struct rdma_cm_id *await_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	must(!rdma_get_cm_event(channel, &event) && event->event == type, rdma_event_str(type));
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void start_listening(void)
{
	static struct sockaddr_in address = { .sin_family = AF_INET };

	inet_pton(AF_INET, getenv("VERBENA_ROCE") ?: "127.0.0.1", &address.sin_addr);
	channel = rdma_create_event_channel();
	must(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) &&
		     !rdma_bind_addr(listener, (struct sockaddr *)&address) &&
		     !rdma_listen(listener, 1),
	     "listening");
}

static struct ibv_mr *add_qp(struct rdma_cm_id *id, char *buffer)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct ibv_mr *mr;

	must(!rdma_create_qp(id, NULL, &attr), "rdma_create_qp");
	mr = rdma_reg_write(id, buffer, sizeof(buffers[0]));
	must(mr != NULL, "rdma_reg_write");
	return mr;
}

static void connect_ids(void)
{
	must(!rdma_create_id(channel, &client, NULL, RDMA_PS_TCP) &&
		     !rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 1000),
	     "rdma_resolve_addr");
	await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	must(!rdma_resolve_route(client, 1000), "rdma_resolve_route");
	await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
	client_mr = add_qp(client, buffers[0]);
	must(!rdma_connect(client, NULL), "rdma_connect");
	server = await_event(RDMA_CM_EVENT_CONNECT_REQUEST);
	server_mr = add_qp(server, buffers[1]);
	must(!rdma_accept(server, NULL), "rdma_accept");
	await_event(RDMA_CM_EVENT_ESTABLISHED);
	await_event(RDMA_CM_EVENT_ESTABLISHED);
}

/* It polls, so that this thread and not the library's does the work of both ends. */
static void send_into(size_t room, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	must(!ibv_poll_cq(client->send_cq, 1, &wc) &&
		     !rdma_post_recv(server, NULL, buffers[1], room, server_mr) &&
		     !rdma_post_send(client, NULL, buffers[0], sizeof(buffers[0]), client_mr,
				     IBV_SEND_SIGNALED),
	     "posting");
	while (!ibv_poll_cq(client->send_cq, 1, &wc))
		;
	must(wc.status == status, ibv_wc_status_str(wc.status));
	must(rdma_get_recv_comp(server, &wc) == 1, "rdma_get_recv_comp");
}

static void send_message(void)
{
	send_into(sizeof(buffers[1]), IBV_WC_SUCCESS);
}

static void overflow_receive(void)
{
	send_into(8, IBV_WC_REM_INV_REQ_ERR);
}

static void make_calls_fail(void)
{
	must(ibv_destroy_cq(client->send_cq) && rdma_listen(client, 1), "a call that should fail");
}

static void disconnect_ids(void)
{
	must(!rdma_disconnect(client), "rdma_disconnect");
	await_event(RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_qp(client);
	must(!rdma_dereg_mr(client_mr) && !rdma_destroy_id(client), "rdma_destroy_id");
}

static void close_with_objects_left(void)
{
	must(!ibv_close_device(open_unconnected().pd->context), "ibv_close_device");
}

static void *run(void *argument)
{
	(*(void (**)(void))argument)();
	return NULL;
}

static bool fits(const char *name, void (*step)(void))
{
	static _Alignas(65536) uint8_t stack[256 * 1024];
	size_t unused = 0;
	pthread_attr_t attr;
	pthread_t thread;

	memset(stack, PAINT, sizeof(stack));
	must(!pthread_attr_init(&attr) && !pthread_attr_setstack(&attr, stack, sizeof(stack)) &&
		     !pthread_create(&thread, &attr, run, &step) && !pthread_join(thread, NULL),
	     "running a thread");
	while (stack[unused] == PAINT)
		unused++;
	printf("%6zu bytes: %s\n", sizeof(stack) - unused, name);
	return sizeof(stack) - unused <= ALLOWED_BYTES;
}

#define FITS(step) fits(#step, step)

int main(void)
{
	bool all_fit = FITS(read_counter);

	all_fit &= FITS(start_listening);
	all_fit &= FITS(connect_ids);
	all_fit &= FITS(send_message);
	all_fit &= FITS(make_calls_fail);
	all_fit &= FITS(overflow_receive);
	all_fit &= FITS(disconnect_ids);
	all_fit &= FITS(close_with_objects_left);
	return all_fit ? EXIT_SUCCESS : EXIT_FAILURE;
}
