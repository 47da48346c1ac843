/* Brings the program's changes to its address space to device/memory/monitor.h. */
#pragma once

/*
 * Nothing is touched until this is first called. Later calls cost a few loads, and mend what a
 * registration cache has undone by removing its own hooks.
 */
void mman_hooks_install(void);
