/* An engine that takes simulated time for each step, and has a few slots. */
#pragma once

#include "service/service.h"

/* For the running process. `variant` is as in toy_model.h. */
struct service *fake_service_new(int variant);
