/* The best fit of a lower rank to a product of thin factors, without forming the product. */
#pragma once

#include "model/adapters/lora.h"

/* LAPACKE, which only this needs: it is opened when it is wanted, so that other deployments can do without.
 */
struct lapack;

struct lapack *lapack_open(struct error *error);
void lapack_close(struct lapack *lapack); /* takes NULL */

/* Fills the zeroed factors of `fit` from `exact`, which has the same inputs and outputs, and a scale of 1.
 * Libraries and processors differ in a double's last bits. The result is rounded far above those, so that
 * they almost never show. */
bool svd_fit(struct lora_layer *fit, const struct lora_layer *exact, const struct lapack *lapack,
             struct error *error);
