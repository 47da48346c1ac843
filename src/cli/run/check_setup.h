/* The command's part in --check. Each function prints the cause of a failure. */
#pragma once

#include "control/settings/settings.h"

/*
 * Tries the files of --report and --suppress, and makes their paths absolute in the environment.
 * Either of them, or @is_implied, turns the checker on unless --check has been given.
 */
int checking_prepare(bool is_implied);
