/* What a client has under way: messages that it sent, and long ones that are coming in. */
#pragma once

#include "mgmt/mad/client.h"
#include "mgmt/mad/rmpp.h"
#include "mgmt/topology/topology.h"

static inline bool client_wants_rmpp(const struct mad_client *client)
{
	return client->registration.rmpp_version && !client->registration.does_own_rmpp;
}

/* Takes at least the first RMPP_PAYLOAD_OFFSET bytes of a MAD. */
static inline bool mad_is_rmpp(uint8_t mgmt_class, const uint8_t *bytes)
{
	return rmpp_data_offset(mgmt_class) &&
	       rmpp_header_decode(bytes + MAD_HEADER_SIZE).is_active;
}

static inline struct hashmap_key transaction_key(const struct mad_client *client, uint64_t tid)
{
	return (struct hashmap_key){ client->id, tid };
}

/* transaction.c */

int client_transmit(struct mad_client *client, const struct mad_address *to, const struct mad *mad);
/* Answers an RMPP MAD that came from @peer. */
void client_reply_rmpp(struct mad_client *client, const struct mad_address *peer,
		       const struct mad *received, struct rmpp_header reply);

/* send.c */

/* Hands over a whole message, unless it is a response that nothing awaits. */
bool client_complete(struct mad_client *client, const struct mad_header *header,
		     const struct mad_message *message);
/* Takes an RMPP MAD that is no data. */
void send_receive_control(struct mad_client *client, const struct mad_header *header,
			  const struct mad_address *peer, const struct mad *mad);
void sends_cancel(struct mad_client *client);

/* reception.c */

void reception_receive(struct mad_client *client, const struct mad_header *header,
		       const struct mad_address *peer, const struct mad *segment);
void receptions_cancel(struct mad_client *client);
