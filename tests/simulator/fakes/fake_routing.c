/* Routing may choose anything without harm, so here it chooses at random, and takes its time. */
#include "fleet/routing/routing.h"

#include "base/memory.h"
#include "tests/simulator/world/cluster.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

struct routing {
    struct routing_settings settings;
    TAILQ_HEAD(, placement) pending;
    struct timer timer;
};

static void place(struct placement *placement) {
    placement->load = JOB_LOAD;
    int count = placement->partition_count;
    if (placement->moving) {
        count = random_one_in(2) ? cluster_topic(TOPIC_WORK + placement->priority)->partition_count : 0;
    }
    placement->partition = count > 0 ? (int32_t)random_between(0, count - 1) : NO_PARTITION;
}

static void answer_pending(void *argument) {
    struct routing *routing = argument;
    struct placement *placement;
    while ((placement = TAILQ_FIRST(&routing->pending))) {
        routing_forget(routing, placement);
        place(placement);
        watch_schedule(placement->on_answer, 0);
    }
}

struct routing *routing_new(struct event_base *loop, const struct routing_settings *settings,
                            struct error *error) {
    (void)loop;
    (void)error;
    struct routing *routing = memory_new(1, sizeof *routing);
    routing->settings = *settings;
    TAILQ_INIT(&routing->pending);
    routing->timer = (struct timer){.process = process_running(), .run = answer_pending, .context = routing};
    return routing;
}

void routing_free(struct routing *routing) {
    if (!TAILQ_EMPTY(&routing->pending)) {
        report_violation("routing was freed with a placement pending");
    }
    timer_cancel(&routing->timer);
    free(routing);
}

bool routing_sees_fleet(const struct routing *routing) {
    (void)routing;
    return scenario.moves_jobs;
}

int64_t routing_count(const struct routing *routing, enum routed how) {
    (void)routing;
    (void)how;
    return 0;
}

void routing_ask(struct routing *routing, struct placement *placement, const struct job_body *body) {
    (void)body;
    if (!placement->moving && random_one_in(2)) {
        place(placement);
        return;
    }
    placement->pending = true;
    TAILQ_INSERT_TAIL(&routing->pending, placement, in_queue);
    timer_set(&routing->timer, random_between(100, 25 * MS));
}

void routing_forget(struct routing *routing, struct placement *placement) {
    if (placement->pending) {
        TAILQ_REMOVE(&routing->pending, placement, in_queue);
        placement->pending = false;
    }
}

void routing_refresh(struct routing *routing) {
    struct load_report report = {0};
    routing->settings.read_load(routing->settings.context, &report);
    load_report_free(&report);
}
