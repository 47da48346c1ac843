/*
 * The background thread, which serves a program that is blocked or computing. It is also the sign
 * that the process is alive: see struct process_view.
 */
#pragma once

struct engine;

/* Returns once the thread is running. */
int thread_start(struct engine *engine);
void thread_stop(struct engine *engine);
