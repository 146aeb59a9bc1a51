/* Breaks one rule of strict.c on purpose: `slots`, `inline`, `scatter`, `overrun` or `bare`. With `nothing` it keeps
 * them all. */
#include <infiniband/verbs.h>
#include <string.h>

enum { DEPTH = 4, INLINE = 16 };

int main(int argc, char **argv)
{
    const char *rule = argc > 1 ? argv[1] : "";
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    struct ibv_cq *cq = ibv_create_cq(context, strcmp(rule, "overrun") ? 2 * DEPTH : DEPTH, NULL, NULL, 0);
    struct ibv_qp_init_attr shape = {
        .send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1, INLINE}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(context), &shape);
    static char bytes[INLINE + 1];
    struct ibv_sge pieces[] = {{(uintptr_t)bytes, INLINE + !strcmp(rule, "inline"), 0}, {(uintptr_t)bytes, 1, 0}};
    struct ibv_send_wr *refused, request = {.sg_list = pieces,
                                            .num_sge = 1 + !strcmp(rule, "scatter"),
                                            .opcode = IBV_WR_SEND,
                                            .send_flags = IBV_SEND_INLINE};
    for (int i = 0; i < DEPTH + !strcmp(rule, "slots"); i++)
        ibv_post_send(qp, &request, &refused);
    struct ibv_srq *srq = ibv_create_srq(qp->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}});
    struct ibv_recv_wr *unposted, receive = {.sg_list = pieces, .num_sge = strcmp(rule, "bare") != 0};
    ibv_post_srq_recv(srq, &receive, &unposted);
    return 0;
}
