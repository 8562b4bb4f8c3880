/* The clients: they publish jobs and cancels, and remember all that the checker needs of each job. */
#pragma once

#include "tests/simulator/world/cluster.h"

enum {
    MAX_JOBS = 1024,
    MAX_JOB_CHOICES = 3
};

enum job_kind {
    JOB_PLAIN,
    JOB_MALFORMED,    /* no JSON, so intake rejects it */
    JOB_MISADDRESSED, /* its reply topic does not exist */
    JOB_REFUSED,      /* by the service */
    JOB_ENDLESS,      /* only its timeout or a cancel ends it */
    JOB_POISON,       /* whoever computes its token at `fatal_position` dies */
    JOB_OVERSIZED,    /* unstreamed, with many choices: each worker runs out of memory after a few tokens */
    JOB_EVICTED,      /* its worker is stopped or killed whenever it has run for a while */
};

struct client_job {
    int number;
    char id[16]; /* origins repeat when a topic is made again, so jobs are known by this */
    char origin[ORIGIN_SIZE];
    enum job_kind kind;
    enum priority priority;
    bool streams;
    bool is_big; /* each token has much text */
    bool has_reply_topic;
    int choice_count;
    int max_tokens;
    int fatal_position;
    int64_t timeout_us; /* 0 for none */
    int64_t published_us;
    int64_t cancelled_us; /* 0 unless it was */
};

/* Plans when the scenario's jobs are published. */
void clients_reset(void);

/* Before the faults stop, and mostly soon after some jobs have come. */
int64_t clients_busy_delay_us(void);

/* Publishes further jobs now, unless the requests topic is deleted. */
void clients_publish(int count);

/* Whether all that was planned has been published. */
bool clients_is_published(void);

int clients_count(void);
const struct client_job *clients_job(int number);

/* The job whose id is the first in the text: of its request, or of a record of its stream. Or NULL. */
const struct client_job *clients_find(const char *text, size_t length);
const struct client_job *clients_job_in(const struct log *log, int64_t offset);
