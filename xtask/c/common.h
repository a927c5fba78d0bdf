/* Opening a device and connecting queue pairs, for the programs that drive libibverbs. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(offsetof(struct ibv_context, cmd_fd) == 33 * sizeof(void *),
               "the preloaded library reads cmd_fd there");

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Ends the program unless the condition holds. */
#define CHECK(condition)                                                              \
    do {                                                                              \
        if (!(condition)) {                                                           \
            fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", __FILE__, __LINE__,    \
                    #condition, strerror(errno));                                     \
            exit(1);                                                                  \
        }                                                                             \
    } while (0)

enum {
    PORT = 1,
    Q_KEY = 0x11223344,
    READ_DEPTH = 4,
    GRH_BYTES = 40,
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* hns has no UC, and its HIP08 chip has no UD. */
static inline bool has_transport(struct ibv_context *context, enum ibv_qp_type type)
{
    enum { HISILICON = 0x19e5, HIP08 = 0x100 };
    struct ibv_device_attr device;
    CHECK(!ibv_query_device(context, &device));
    return device.vendor_id != HISILICON || type == IBV_QPT_RC ||
           (type == IBV_QPT_UD && device.hw_ver != HIP08);
}

/* Opens the device that is `index`th in the preloaded library's list. */
static inline struct ibv_context *open_device(int index)
{
    char node[32];
    snprintf(node, sizeof node, "uverbs%d", index);
    struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
    CHECK(list);
    while (*device && strcmp((*device)->dev_name, node))
        device++;
    CHECK(*device);
    struct ibv_context *context = ibv_open_device(*device);
    CHECK(context);
    ibv_free_device_list(list);
    return context;
}

/* The address of a device's port: its LID, or on Ethernet its first RoCE v2 GID. */
static inline struct ibv_ah_attr address_of(struct ibv_context *context)
{
    struct ibv_port_attr port;
    CHECK(!ibv_query_port(context, PORT, &port));
    struct ibv_ah_attr address = {.dlid = port.lid, .port_num = PORT};
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
        return address;
    struct ibv_gid_entry gids[64], *gid = gids;
    ssize_t count = ibv_query_gid_table(context, gids, COUNT(gids), 0);
    while (gid < gids + count && gid->gid_type != IBV_GID_TYPE_ROCE_V2)
        gid++;
    CHECK(gid < gids + count);
    address.is_global = 1;
    address.grh = (struct ibv_global_route){
        .dgid = gid->gid, .sgid_index = gid->gid_index, .hop_limit = 64};
    return address;
}

/* Takes a new queue pair to RTS. UD ignores the peer. */
static inline void connect_to(struct ibv_qp *qp, struct ibv_ah_attr peer, uint32_t peer_number)
{
    bool ud = qp->qp_type == IBV_QPT_UD, rc = qp->qp_type == IBV_QPT_RC;
    struct ibv_qp_attr attr = {
        .port_num = PORT,
        .qkey = Q_KEY,
        .qp_access_flags = rc ? REMOTE_ACCESS : IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = peer,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer_number,
        .max_rd_atomic = READ_DEPTH,
        .max_dest_rd_atomic = READ_DEPTH,
        .min_rnr_timer = 12,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 6,
    };
    int to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    int to_rtr = ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    int to_rts = IBV_QP_SQ_PSN;
    if (rc) {
        to_rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        to_rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    attr.qp_state = IBV_QPS_INIT;
    CHECK(!(errno = ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_init)));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!(errno = ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_rtr)));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!(errno = ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_rts)));
}
