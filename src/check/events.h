/* Passes each of the device's events to the rules that it concerns. */
#pragma once

#include "device/observer.h"

extern const struct observer checker;
