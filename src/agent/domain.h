/* XRC domains: which file stands for which, on each host, while some process has it open. */
#pragma once

#include "agent/member.h"

int serve_domain_open(struct call *call);
int serve_domain_close(struct call *call);

void domains_release(struct member *member);
