/* One thread asks the service thread for work while another forks. Each child then asks for the work that was being
 * asked for at that moment. If the request still counted as made, the child's service thread would never do it.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sdp_core/base/control.h"
#include "sdp_core/base/service.h"

enum { FORKS = 100, ITEMS_A_FORK = 20000, PATIENCE_S = 30 };

static struct work_item items[FORKS * ITEMS_A_FORK];
static atomic_size_t current, allowed;

static void succeed(struct work_item *work)
{
    if (work == &items[current])
        _exit(EXIT_SUCCESS);
}

static void *ask_for_work(void *unused)
{
    for (;; current++) {
        while (current + 1 >= allowed)
            continue;
        items[current].run = succeed;
        work_schedule(&items[current]);
    }
    return unused;
}

static _Noreturn void ask_again(void)
{
    alarm(PATIENCE_S);
    service_forked();
    control_lock();
    service_start();
    control_unlock();
    items[current].run = succeed;
    work_schedule(&items[current]);
    for (;;)
        pause();
}

int main(void)
{
    pthread_t thread;
    service_prepare();
    if (pthread_create(&thread, NULL, ask_for_work, NULL))
        return EXIT_FAILURE;
    for (int round = 0, status; round < FORKS; round++) {
        size_t before = current;
        allowed += ITEMS_A_FORK;
        while (current == before)
            continue;
        pid_t child = fork();
        if (!child)
            ask_again();
        if (waitpid(child, &status, 0) < 0 || status) {
            fprintf(stderr, "forked_work: child %d never got its work done\n", round);
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
