/*
 * Moves data between two EFA devices with libefa, on UD and SRD and with every opcode, and checks
 * every completion and every byte. Each request carries its own number, since any may come first.
 */
#include "efa.h"

#include <poll.h>

enum { BATCH = 24, DEPTH = 32, SLOT_BYTES = 72 * 1024, PATIENCE_MS = 60000, SPARE = 0x5a };

static const uint32_t LENGTHS[] = {0, 1, 8, 32, 33, 1024, 4096, 4097, 8928, 70000};

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    uint8_t slots[BATCH][SLOT_BYTES];
};

static struct end sender, receiver;
static struct ibv_ah *to_receiver;
static unsigned long requests, bytes, overtaken;

static struct ibv_wc next_completion(struct end *end)
{
    struct ibv_wc wc;
    for (;;) {
        CHECK(!end->channel || !ibv_req_notify_cq(end->cq, 0));
        int count = ibv_poll_cq(end->cq, 1, &wc);
        CHECK(count >= 0);
        if (count)
            return wc;
        if (!end->channel) {
            poll(NULL, 0, 1);
            continue;
        }
        struct pollfd channel = {.fd = end->channel->fd, .events = POLLIN};
        struct ibv_cq *cq;
        void *unused;
        CHECK(poll(&channel, 1, PATIENCE_MS) == 1);
        CHECK(!ibv_get_cq_event(end->channel, &cq, &unused) && cq == end->cq);
        ibv_ack_cq_events(cq, 1);
    }
}

/* The first byte is the request's number. */
static uint8_t byte_of(int request, uint32_t at)
{
    return at ? (at * 2654435761u >> 24) + request + requests : (unsigned)request;
}

static void check_slot(const uint8_t *slot, int request, uint32_t length)
{
    for (uint32_t at = 0; at < length; at++)
        CHECK(slot[at] == byte_of(request, at));
    CHECK(slot[length] == SPARE);
}

/* The two halves of some memory, of which the first may be empty. */
static void halve(struct end *end, uint8_t *memory, uint32_t length, struct ibv_sge *list)
{
    list[0] = (struct ibv_sge){(uintptr_t)memory, length / 2, end->mr->lkey};
    list[1] = (struct ibv_sge){(uintptr_t)memory + length / 2, length - length / 2, end->mr->lkey};
}

static void post(int slot, enum ibv_wr_opcode opcode, uint32_t length, uint32_t peer_number)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sender.qp);
    bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    struct ibv_sge halves[2];
    halve(&sender, sender.slots[slot], length, halves);
    efa_start_request(qp, slot, opcode, receiver.mr->rkey, (uintptr_t)receiver.slots[slot], slot);
    if (is_send && slot % 3 == 0 && length <= efa_attributes(sender.context).inline_buf_size)
        ibv_wr_set_inline_data(qp, sender.slots[slot], length);
    else if (is_send && slot % 3 == 1)
        ibv_wr_set_sge_list(qp, 2, halves);
    else
        ibv_wr_set_sge(qp, sender.mr->lkey, halves[0].addr, length);
    ibv_wr_set_ud_addr(qp, to_receiver, peer_number, Q_KEY);
}

static void exchange(enum ibv_wr_opcode opcode, uint32_t length)
{
    bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    bool has_immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    bool is_received = is_send || has_immediate, is_read = opcode == IBV_WR_RDMA_READ;
    struct end *from = is_read ? &receiver : &sender, *to = is_read ? &sender : &receiver;
    uint32_t prefix = sender.qp->qp_type == IBV_QPT_UD ? GRH_BYTES : 0;

    for (int slot = 0; slot < BATCH; slot++) {
        memset(to->slots[slot], SPARE, prefix + length + 1);
        for (uint32_t at = 0; at < length; at++)
            from->slots[slot][at] = byte_of(slot, at);
        struct ibv_sge halves[2];
        halve(&receiver, receiver.slots[slot], is_send ? prefix + length + 1 : 0, halves);
        struct ibv_recv_wr receive = {slot, NULL, halves, 2}, *bad;
        CHECK(!is_received || !ibv_post_recv(receiver.qp, &receive, &bad));
    }
    ibv_wr_start(ibv_qp_to_qp_ex(sender.qp));
    for (int slot = 0; slot < BATCH; slot++)
        post(slot, opcode, length, receiver.qp->qp_num);
    CHECK(!ibv_wr_complete(ibv_qp_to_qp_ex(sender.qp)));

    uint32_t completed = 0, filled = 0, arrived = 0, all = (1u << BATCH) - 1;
    for (int count = 0; is_received && count < BATCH; count++) {
        struct ibv_wc wc = next_completion(&receiver);
        CHECK(wc.status == IBV_WC_SUCCESS && wc.byte_len == prefix + length);
        CHECK(wc.opcode == (is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM));
        CHECK(wc.src_qp == sender.qp->qp_num && wc.qp_num == receiver.qp->qp_num);
        CHECK(!!(wc.wc_flags & IBV_WC_WITH_IMM) == has_immediate);
        const uint8_t *message = receiver.slots[wc.wr_id] + prefix;
        int request = has_immediate ? (int)be32toh(wc.imm_data) : length ? *message : count;
        check_slot(is_send ? message : receiver.slots[request], request, length);
        filled |= 1u << wc.wr_id;
        arrived |= 1u << request;
    }
    for (int count = 0; count < BATCH; count++) {
        struct ibv_wc wc = next_completion(&sender);
        CHECK(wc.status == IBV_WC_SUCCESS && wc.qp_num == sender.qp->qp_num);
        if (!is_send)
            check_slot(to->slots[wc.wr_id], wc.wr_id, length);
        overtaken += completed >> wc.wr_id != 0;
        completed |= 1u << wc.wr_id;
    }
    CHECK(completed == all && (!is_received || (filled == all && arrived == all)));
    requests += BATCH;
    bytes += BATCH * length;
}

static void expect_refusal(enum ibv_wr_opcode opcode, uint32_t peer_number, enum ibv_wc_status why)
{
    ibv_wr_start(ibv_qp_to_qp_ex(sender.qp));
    post(0, opcode, 8, peer_number);
    CHECK(!ibv_wr_complete(ibv_qp_to_qp_ex(sender.qp)));
    CHECK(next_completion(&sender).status == why);
}

static void exercise(bool srd)
{
    static const enum ibv_wr_opcode OPCODES[] = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
        IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM};
    uint64_t operations = srd ? srd_operations(sender.context) : 0;
    size_t opcodes = operations & IBV_QP_EX_WITH_RDMA_WRITE  ? 5
                     : operations & IBV_QP_EX_WITH_RDMA_READ ? 3
                                                             : 2;
    struct ibv_port_attr port;
    CHECK(!ibv_query_port(sender.context, PORT, &port));
    struct end *ends[] = {&sender, &receiver};
    for (struct end **end = ends; end < ends + COUNT(ends); end++) {
        struct ibv_qp_cap cap = {DEPTH, DEPTH, 2, 2, 32};
        (*end)->qp = efa_create_qp((*end)->pd, (*end)->cq, (*end)->cq, cap, srd);
        efa_activate((*end)->qp, 1);
    }
    /* The queue pair goes on after each of these. */
    if (srd) {
        expect_refusal(IBV_WR_SEND, receiver.qp->qp_num, IBV_WC_RNR_RETRY_EXC_ERR);
        expect_refusal(IBV_WR_SEND, receiver.qp->qp_num ^ 1, IBV_WC_REM_INV_RD_REQ_ERR);
    }
    /* Until there is a handle for the sender. libefa 44 has no name for this status. */
    if (opcodes > 2)
        expect_refusal(IBV_WR_RDMA_READ, receiver.qp->qp_num,
                       RDMA_CORE_VERSION > 44 ? IBV_WC_REM_OP_ERR : IBV_WC_GENERAL_ERR);
    struct ibv_ah *to_sender = srd ? efa_address_handle(receiver.pd, sender.context) : NULL;
    for (size_t index = 0; index < opcodes; index++)
        for (const uint32_t *length = LENGTHS; length < LENGTHS + COUNT(LENGTHS); length++)
            if (index >= 2 || *length <= port.max_msg_sz)
                exchange(OPCODES[index], *length);
    CHECK(!ibv_destroy_qp(sender.qp) && !ibv_destroy_qp(receiver.qp));
    CHECK(!to_sender || !ibv_destroy_ah(to_sender));
}

static void open_end(struct end *end, int index)
{
    end->context = open_device(index);
    CHECK(end->pd = ibv_alloc_pd(end->context));
    CHECK(end->mr = ibv_reg_mr(end->pd, end->slots, sizeof end->slots, efa_access(end->context)));
    CHECK(end->channel = ibv_create_comp_channel(end->context));
    end->cq = ibv_create_cq(end->context, DEPTH, NULL, end->channel, 0);
    /* Old firmware has no completion events. */
    if (!end->cq && errno == EOPNOTSUPP) {
        CHECK(!ibv_destroy_comp_channel(end->channel));
        end->channel = NULL;
        end->cq = ibv_create_cq(end->context, DEPTH, NULL, NULL, 0);
    }
    CHECK(end->cq);
}

static void close_end(struct end *end)
{
    CHECK(!ibv_destroy_cq(end->cq) && (!end->channel || !ibv_destroy_comp_channel(end->channel)));
    CHECK(!ibv_dereg_mr(end->mr) && !ibv_dealloc_pd(end->pd) && !ibv_close_device(end->context));
}

int main(void)
{
    open_end(&sender, 0);
    open_end(&receiver, 1);
    to_receiver = efa_address_handle(sender.pd, receiver.context);
    exercise(false);
    exercise(true);
    CHECK(!ibv_destroy_ah(to_receiver));
    close_end(&sender);
    close_end(&receiver);
    printf("UD, SRD: %lu requests, %lu bytes checked; %lu requests were overtaken\n", requests,
           bytes, overtaken);
    return 0;
}
