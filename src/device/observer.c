#include "device/observer.h"

const struct observer *observer;
