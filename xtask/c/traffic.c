/*
 * Moves data between two devices with rdma-core's drivers, for every transport and opcode, and
 * checks every completion and every byte of both ends' memory.
 */
#include "common.h"

#include <endian.h>
#include <poll.h>

enum {
    /* The first release that reads a READ's payload from the right half of a 128-byte CQE. */
    WIDE_SCATTER_FIXED = 64,

    DEPTH = 8,
    MAX_SEGMENTS = 3,
    MAX_INLINE = 96,
    /* Old libhns takes only as much inline data as the segments past the second have room for. */
    SEND_SEGMENTS = 2 + MAX_INLINE / 16,
    MAX_CHAIN = 3,
    /* Each request of a chain has a slot; a segment starts this far after the one before it. */
    SLOT_BYTES = 10240,
    GAP = 8,
    PATIENCE_MS = 60000,
};

static const uint32_t LENGTHS[] = {0, 1, 8, 32, 33, 64, MAX_INLINE, 1024, 1025, 10000};

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    uint32_t max_inline;
    _Alignas(8) uint8_t memory[MAX_CHAIN * SLOT_BYTES];
    uint8_t expected[MAX_CHAIN * SLOT_BYTES];
};

/* A chain of like requests. */
struct shape {
    enum ibv_wr_opcode opcode;
    uint32_t length;
    int segments, chain;
    bool is_inline;
};

static struct end sender, receiver;
static struct ibv_ah *to_receiver;
static bool signal_all;
static unsigned long requests, bytes;
static char doing[160];

static void say_what_failed(void)
{
    if (*doing)
        fprintf(stderr, "during: %s\n", doing);
}

static bool is_family(const char *family)
{
    return !strncmp(ibv_get_device_name(sender.context->device), family, strlen(family));
}

static struct ibv_wc next_completion(struct end *end)
{
    struct ibv_wc wc;
    for (;;) {
        CHECK(!ibv_req_notify_cq(end->cq, 0));
        int count = ibv_poll_cq(end->cq, 1, &wc);
        CHECK(count >= 0);
        if (count)
            break;
        struct pollfd channel = {.fd = end->channel->fd, .events = POLLIN};
        CHECK(poll(&channel, 1, PATIENCE_MS) == 1);
        struct ibv_cq *cq;
        void *unused;
        CHECK(!ibv_get_cq_event(end->channel, &cq, &unused) && cq == end->cq);
        ibv_ack_cq_events(cq, 1);
    }
    if (wc.status)
        fprintf(stderr, "completion: %s\n", ibv_wc_status_str(wc.status));
    CHECK(wc.status == IBV_WC_SUCCESS && wc.qp_num == end->qp->qp_num);
    return wc;
}

static void scramble(struct end *end)
{
    static uint64_t state = 1;
    for (size_t at = 0; at < sizeof end->memory; at += sizeof state) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        memcpy(end->memory + at, &state, sizeof state);
    }
    memcpy(end->expected, end->memory, sizeof end->memory);
}

/* Cuts `length` bytes of a slot into at most `pieces` segments, and returns how many. */
static int cut(struct end *end, int slot, uint32_t length, int pieces, struct ibv_sge *list)
{
    uintptr_t address = (uintptr_t)end->memory + slot * SLOT_BYTES + GAP;
    int count = 0;
    for (; length; pieces--) {
        uint32_t piece = (length + pieces - 1) / pieces;
        list[count++] = (struct ibv_sge){address, piece, end->mr->lkey};
        address += piece + GAP;
        length -= piece;
    }
    return count;
}

/* Where an end's memory at `address` is expected. */
static uint8_t *expected_at(struct end *end, uint64_t address)
{
    return end->expected + (address - (uintptr_t)end->memory);
}

static uint8_t *expected_byte(struct end *end, const struct ibv_sge *list, uint32_t offset)
{
    for (; offset >= list->length; list++)
        offset -= list->length;
    return expected_at(end, list->addr + offset);
}

static bool fetches(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

static void exchange(struct shape shape)
{
    enum ibv_wr_opcode opcode = shape.opcode;
    bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    bool has_immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    bool is_received = is_send || has_immediate, is_ud = sender.qp->qp_type == IBV_QPT_UD;
    uint32_t prefix = is_ud ? GRH_BYTES : 0;
    struct ibv_sge local[MAX_CHAIN][MAX_SEGMENTS], remote[MAX_CHAIN][MAX_SEGMENTS];
    struct ibv_send_wr chain[MAX_CHAIN], *refused;

    snprintf(doing, sizeof doing,
             "QP type %d, SRQ %d, signal all %d: %d of opcode %d, %u bytes, %d segments, inline %d",
             sender.qp->qp_type, !!receiver.srq, signal_all, shape.chain, opcode, shape.length,
             shape.segments, shape.is_inline);
    scramble(&sender);
    scramble(&receiver);
    for (int slot = 0; slot < shape.chain; slot++) {
        bool is_last = slot == shape.chain - 1;
        /* A receive has a byte to spare, which must stay as it is. */
        int remote_count = cut(&receiver, slot, prefix + shape.length + 1,
                               is_send ? shape.segments : 1, remote[slot]);
        uint64_t target = remote[slot][0].addr;
        struct ibv_send_wr *wr = &chain[slot];
        *wr = (struct ibv_send_wr){
            .wr_id = requests + slot,
            .next = is_last ? NULL : wr + 1,
            .sg_list = local[slot],
            .num_sge = cut(&sender, slot, shape.length, shape.segments, local[slot]),
            .opcode = opcode,
            .send_flags = (is_last ? IBV_SEND_SIGNALED : 0) | (shape.is_inline ? IBV_SEND_INLINE : 0),
            .imm_data = htobe32(0xabc00000 + requests + slot),
            .wr.rdma = {target, receiver.mr->rkey},
        };
        if (is_ud)
            wr->wr.ud = (typeof(wr->wr.ud)){to_receiver, receiver.qp->qp_num, Q_KEY};
        for (uint32_t at = 0; at < shape.length; at++) {
            uint8_t *near = expected_byte(&sender, local[slot], at);
            uint8_t *far = expected_byte(&receiver, remote[slot], prefix + at);
            if (fetches(opcode))
                *near = *far;
            else
                *far = *near;
        }
        if (is_atomic(opcode)) {
            uint64_t word, operand = 0x0102030405060708 + requests;
            memcpy(&word, expected_at(&receiver, target), sizeof word);
            bool adds = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD, matches = slot != 1;
            wr->wr.atomic = (typeof(wr->wr.atomic)){
                target, adds ? operand : word + !matches, operand, receiver.mr->rkey};
            word = adds ? word + operand : matches ? operand : word;
            memcpy(expected_at(&receiver, target), &word, sizeof word);
        }
        if (is_received) {
            struct ibv_recv_wr receive = {wr->wr_id, NULL, remote[slot], remote_count}, *bad;
            CHECK(!(errno = receiver.srq ? ibv_post_srq_recv(receiver.srq, &receive, &bad)
                                         : ibv_post_recv(receiver.qp, &receive, &bad)));
        }
    }
    CHECK(!(errno = ibv_post_send(sender.qp, chain, &refused)));

    for (int slot = signal_all ? 0 : shape.chain - 1; slot < shape.chain; slot++) {
        struct ibv_wc wc = next_completion(&sender);
        CHECK(wc.wr_id == chain[slot].wr_id);
        CHECK(wc.opcode == (is_send                                 ? IBV_WC_SEND
                            : opcode == IBV_WR_RDMA_READ            ? IBV_WC_RDMA_READ
                            : opcode == IBV_WR_ATOMIC_CMP_AND_SWP   ? IBV_WC_COMP_SWAP
                            : opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? IBV_WC_FETCH_ADD
                                                                    : IBV_WC_RDMA_WRITE));
        CHECK(!fetches(opcode) || wc.byte_len == shape.length);
    }
    for (int slot = 0; is_received && slot < shape.chain; slot++) {
        struct ibv_wc wc = next_completion(&receiver);
        CHECK(wc.wr_id == chain[slot].wr_id && wc.byte_len == prefix + shape.length);
        CHECK(wc.opcode == (is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM));
        CHECK(!!(wc.wc_flags & IBV_WC_WITH_IMM) == has_immediate);
        CHECK(!has_immediate || wc.imm_data == chain[slot].imm_data);
        /* libhns 44 does not say who sent a datagram that went to a shared receive queue. */
        bool is_anonymous = RDMA_CORE_VERSION <= 44 && receiver.srq && is_family("hns");
        CHECK(!is_ud || is_anonymous || wc.src_qp == sender.qp->qp_num);
        for (uint32_t at = 0; at < prefix; at++) {
            uint8_t *header = expected_byte(&receiver, remote[slot], at);
            *header = receiver.memory[header - receiver.expected];
        }
    }
    /* Nothing acknowledges a WRITE on UC, so an empty SEND after it shows that it has arrived. */
    if (sender.qp->qp_type == IBV_QPT_UC && !is_received) {
        struct ibv_recv_wr receive = {0}, *bad;
        struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
        CHECK(!ibv_post_recv(receiver.qp, &receive, &bad));
        CHECK(!ibv_post_send(sender.qp, &send, &refused));
        next_completion(&sender);
        next_completion(&receiver);
    }
    CHECK(!memcmp(sender.memory, sender.expected, sizeof sender.memory));
    CHECK(!memcmp(receiver.memory, receiver.expected, sizeof receiver.memory));
    requests += shape.chain;
    bytes += shape.chain * shape.length;
    *doing = 0;
}

static void exchange_all_shapes(enum ibv_wr_opcode opcode)
{
    bool is_ud = sender.qp->qp_type == IBV_QPT_UD;
    if (is_atomic(opcode)) {
        exchange((struct shape){opcode, sizeof(uint64_t), 1, 1, false});
        exchange((struct shape){opcode, sizeof(uint64_t), 1, MAX_CHAIN, false});
        return;
    }
    for (const uint32_t *length = LENGTHS; length < LENGTHS + COUNT(LENGTHS); length++) {
        if (is_ud && *length > 1024)
            break;
        exchange((struct shape){opcode, *length, 1, 1, false});
        exchange((struct shape){opcode, *length, MAX_SEGMENTS, MAX_CHAIN, false});
        if (*length && *length <= sender.max_inline && !fetches(opcode))
            exchange((struct shape){opcode, *length, 2, 1 + *length % 2, true});
    }
}

static void open_end(struct end *end, int index)
{
    end->context = open_device(index);
    CHECK(end->pd = ibv_alloc_pd(end->context));
    CHECK(end->channel = ibv_create_comp_channel(end->context));
    CHECK(end->mr = ibv_reg_mr(end->pd, end->memory, sizeof end->memory,
                               IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS));
}

static void close_end(struct end *end)
{
    CHECK(!ibv_dereg_mr(end->mr) && !ibv_destroy_comp_channel(end->channel));
    CHECK(!ibv_dealloc_pd(end->pd) && !ibv_close_device(end->context));
}

/* Leaves `qp` null if the device refuses it. */
static void create_queues(struct end *end, enum ibv_qp_type type, bool shared)
{
    struct ibv_srq_init_attr srq = {.attr = {DEPTH, MAX_SEGMENTS}};
    CHECK(end->cq = ibv_create_cq(end->context, DEPTH, NULL, end->channel, 0));
    end->srq = NULL;
    CHECK(!shared || (end->srq = ibv_create_srq(end->pd, &srq)));
    struct ibv_qp_init_attr qp = {
        .send_cq = end->cq,
        .recv_cq = end->cq,
        .srq = end->srq,
        .cap = {DEPTH, shared ? 0 : DEPTH, SEND_SEGMENTS, shared ? 0 : MAX_SEGMENTS, MAX_INLINE},
        .qp_type = type,
        .sq_sig_all = signal_all,
    };
    end->qp = ibv_create_qp(end->pd, &qp);
    /* hns may grant less than was asked for. */
    end->max_inline = qp.cap.max_inline_data;
}

static void destroy_queues(struct end *end)
{
    CHECK(!end->qp || !ibv_destroy_qp(end->qp));
    CHECK((!end->srq || !ibv_destroy_srq(end->srq)) && !ibv_destroy_cq(end->cq));
}

static void exercise(enum ibv_qp_type type, bool shared, bool is_supported)
{
    static const enum ibv_wr_opcode OPCODES[] = {
        IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD};
    size_t opcodes = type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 4 : COUNT(OPCODES);
    create_queues(&sender, type, false);
    create_queues(&receiver, type, shared);
    CHECK(!!sender.qp == is_supported && !!receiver.qp == is_supported);
    if (is_supported) {
        struct ibv_ah_attr address = address_of(receiver.context);
        connect_to(sender.qp, address, receiver.qp->qp_num);
        connect_to(receiver.qp, address_of(sender.context), sender.qp->qp_num);
        CHECK(type != IBV_QPT_UD || (to_receiver = ibv_create_ah(sender.pd, &address)));
        for (size_t index = 0; index < opcodes; index++)
            exchange_all_shapes(OPCODES[index]);
        CHECK(type != IBV_QPT_UD || !ibv_destroy_ah(to_receiver));
    }
    destroy_queues(&sender);
    destroy_queues(&receiver);
}

int main(void)
{
    atexit(say_what_failed);
    open_end(&sender, 0);
    open_end(&receiver, 1);
    bool has_uc = has_transport(sender.context, IBV_QPT_UC);
    bool has_ud = has_transport(sender.context, IBV_QPT_UD);

    for (int wide = 0; wide <= is_family("mlx5"); wide++) {
        CHECK(!setenv("MLX5_CQE_SIZE", wide ? "128" : "64", 1));
        signal_all = false;
        exercise(IBV_QPT_RC, false, true);
        exercise(IBV_QPT_UC, false, has_uc);
        exercise(IBV_QPT_UD, false, has_ud);
        exercise(IBV_QPT_UD, true, has_ud);
        /* On mlx5 this makes the results of small READs and of atomics arrive in the CQE. */
        signal_all = !wide || RDMA_CORE_VERSION >= WIDE_SCATTER_FIXED;
        exercise(IBV_QPT_RC, true, true);
    }
    close_end(&sender);
    close_end(&receiver);
    printf("RC%s%s: %lu requests, %lu bytes checked\n", has_uc ? ", UC" : "", has_ud ? ", UD" : "",
           requests, bytes);
    return 0;
}
