/*
 * What the program has told epoll about its completion channels, so that epoll_wait() can report an
 * event whose signal is deferred. Only a level-triggered interest is noted, and only the latest of
 * each channel. In any doubt there is none, and the kernel reports the event. Nothing here blocks.
 */
#pragma once

#include <sys/epoll.h>

#include "base/util.h"

/* @fd is a new completion channel's. */
void epoll_add_channel(int fd);

/* @fd is being closed, or has just come to stand for something else. Takes any number. */
void epoll_forget(int fd);

/* Whether @epoll would report the channel @fd if it were readable, and if so as what. */
bool epoll_describe(int epoll, int fd, struct epoll_event *event);
