#include "base/thread.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

int thread_try_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument) {
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); /* or a sanitizer could not report it */
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure) {
        pthread_setname_np(*thread, name);
    }
    return failure;
}

void thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument) {
    int failure = thread_try_start(thread, name, run, argument);
    if (failure) {
        log_error("cannot start the thread %s: %s; raise the limit on processes", name, strerror(failure));
        abort();
    }
}
