#include "producer-tools/shared/interrupts.h"

#include "base/memory.h"

static const int INTERRUPTS[] = {SIGINT, SIGTERM, SIGHUP};

sigset_t interrupts_hold(void) {
    sigset_t held;
    sigemptyset(&held);
    for (size_t i = 0; i < COUNT_OF(INTERRUPTS); i++) {
        struct sigaction action;
        sigaction(INTERRUPTS[i], NULL, &action);
        if (action.sa_handler != SIG_IGN || INTERRUPTS[i] == SIGINT) {
            sigaddset(&held, INTERRUPTS[i]);
        }
    }
    pthread_sigmask(SIG_BLOCK, &held, NULL);
    return held;
}

bool interrupts_take(const sigset_t *held) {
    return sigtimedwait(held, NULL, &(struct timespec){0}) > 0;
}
