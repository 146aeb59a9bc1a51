/* A raw verbs ping-pong that sleeps for its completions. perftest's polls, which starves Soft-RoCE of the CPU. */
#include <rdma/rdma_verbs.h>
#include <stdio.h>

#include "bench/measure/measure.h"

enum { DEPTH = 64, SIGNAL_EVERY = 16, INLINE_SIZE = 64 };

static struct rdma_cm_id *id;
static struct ibv_mr *region;

static struct rdma_cm_id *create_endpoint(int flags)
{
    char host[INET_ADDRSTRLEN], port[6];
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *address;
    struct ibv_qp_init_attr queues = {.cap = {DEPTH, DEPTH, 1, 1, INLINE_SIZE}};
    struct rdma_cm_id *endpoint = NULL;
    check(sscanf(options.address, "tcp:%15[0-9.]:%5[0-9]", host, port) == 2 &&
              !rdma_getaddrinfo(host, port, &hints, &address) && !rdma_create_ep(&endpoint, address, NULL, &queues),
          "creating a queue pair");
    return endpoint;
}

static void post_receive(void)
{
    check(!rdma_post_recv(id, NULL, region->addr, options.size, region), "posting a receive");
}

static void prepare_buffer(void)
{
    region = rdma_reg_msgs(id, allocate(options.size), options.size);
    check(region, "registering memory");
    for (int i = 0; i < DEPTH; i++)
        post_receive();
}

/* The receive is replaced only after the send, out of the message's way. */
static void send_message(void)
{
    static size_t sent;
    struct ibv_wc completion;
    int flags = (++sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED) | (options.size > INLINE_SIZE ? 0 : IBV_SEND_INLINE);
    check(!rdma_post_send(id, NULL, region->addr, options.size, region, flags), "posting a send");
    if (sent > 1)
        post_receive();
    if (sent > SIGNAL_EVERY && sent % SIGNAL_EVERY == 0)
        check(rdma_get_send_comp(id, &completion) == 1 && !completion.status, "sending");
}

static void receive_message(void)
{
    struct ibv_wc completion;
    check(rdma_get_recv_comp(id, &completion) == 1 && !completion.status, "receiving");
}

void verbs_serve(void)
{
    struct rdma_cm_id *listener = create_endpoint(RAI_PASSIVE);
    check(!rdma_listen(listener, 1), "listening");
    announce_listening();
    check(!rdma_get_request(listener, &id), "awaiting the client");
    prepare_buffer();
    check(!rdma_accept(id, NULL), "accepting");
    for (;;) {
        receive_message();
        send_message();
    }
}

static void round_trip(void *context)
{
    (void)context;
    send_message();
    receive_message();
}

void verbs_ping_pong(void)
{
    id = create_endpoint(0);
    prepare_buffer();
    check(!rdma_connect(id, NULL), "connecting");
    time_ping_pong(NULL, 0, round_trip, NULL);
}
