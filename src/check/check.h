/*
 * The checker. It hears each reason that the layers below log, watches the device as its observer,
 * and reports the mistakes that it can prove. docs/checker.md has the user's view.
 */
#pragma once

/* Reads the settings, the first time. It starts no thread and opens no file. */
void check_start(void);

/* For _exit(), which runs no destructor. The checker need not be on. */
void check_conclude_abruptly(void);
