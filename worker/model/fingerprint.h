/* One digest of all that decides a model's arithmetic. */
#pragma once

#include "model/model.h"

/* `facts` lacks only its fingerprint. `weights` is the digest of the tensors, as they were converted. */
struct digest fingerprint_model(const struct model_facts *facts, const struct digest *weights,
                                enum dtype operand, bool experts_on_cpu);
