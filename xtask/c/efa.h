/* Making EFA queue pairs with libefa, and posting to them. */
#pragma once

#include "common.h"

#include <infiniband/efadv.h>

/* Debian 12's release has no WRITE. */
#define LIBEFA_WRITES (RDMA_CORE_VERSION > 44)

enum { AMAZON = 0x1d0f, RNR_FOR_EVER = 7 };

static inline struct efadv_device_attr efa_attributes(struct ibv_context *context)
{
    struct efadv_device_attr attributes;
    CHECK(!efadv_query_device(context, &attributes, sizeof attributes));
    return attributes;
}

/* What both the device and this release of libefa can do on SRD. */
static inline uint64_t srd_operations(struct ibv_context *context)
{
    uint32_t caps = efa_attributes(context).device_caps;
    uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if (caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ)
        operations |= IBV_QP_EX_WITH_RDMA_READ;
#if LIBEFA_WRITES
    if (caps & EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE)
        operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
#endif
    return operations;
}

static inline int efa_access(struct ibv_context *context)
{
    uint64_t operations = srd_operations(context);
    return IBV_ACCESS_LOCAL_WRITE |
           (operations & IBV_QP_EX_WITH_RDMA_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (operations & IBV_QP_EX_WITH_RDMA_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
}

static inline struct ibv_ah *efa_address_handle(struct ibv_pd *pd, struct ibv_context *peer)
{
    struct ibv_ah_attr address = {.is_global = 1, .port_num = PORT};
    CHECK(!ibv_query_gid(peer, PORT, 0, &address.grh.dgid));
    struct ibv_ah *handle = ibv_create_ah(pd, &address);
    CHECK(handle);
    return handle;
}

static inline struct ibv_qp *efa_create_qp(struct ibv_pd *pd, struct ibv_cq *send_cq,
                                           struct ibv_cq *recv_cq, struct ibv_qp_cap cap, bool srd)
{
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = send_cq,
        .recv_cq = recv_cq,
        .cap = cap,
        .qp_type = srd ? IBV_QPT_DRIVER : IBV_QPT_UD,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = srd ? srd_operations(pd->context)
                              : IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
    };
    struct efadv_qp_init_attr driver = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_qp *qp = srd ? efadv_create_qp_ex(pd->context, &attr, &driver, sizeof driver)
                            : ibv_create_qp_ex(pd->context, &attr);
    CHECK(qp);
    return qp;
}

/* Takes a queue pair from Reset to RTS. */
static inline void efa_activate(struct ibv_qp *qp, uint8_t rnr_retries)
{
    bool retries = qp->qp_type == IBV_QPT_DRIVER &&
                   efa_attributes(qp->context).device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
    struct ibv_qp_attr attr = {.port_num = PORT, .qkey = Q_KEY, .rnr_retry = rnr_retries};
    attr.qp_state = IBV_QPS_INIT;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | (retries ? IBV_QP_RNR_RETRY : 0)));
}

/* Starts a request, between ibv_wr_start and ibv_wr_complete. Its data and address follow. */
static inline void efa_start_request(struct ibv_qp_ex *qp, uint64_t id, enum ibv_wr_opcode opcode,
                                     uint32_t key, uint64_t address, uint32_t immediate)
{
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    if (opcode == IBV_WR_SEND)
        ibv_wr_send(qp);
    else if (opcode == IBV_WR_SEND_WITH_IMM)
        ibv_wr_send_imm(qp, htobe32(immediate));
    else if (opcode == IBV_WR_RDMA_READ)
        ibv_wr_rdma_read(qp, key, address);
    else if (opcode == IBV_WR_RDMA_WRITE)
        ibv_wr_rdma_write(qp, key, address);
    else
        ibv_wr_rdma_write_imm(qp, key, address, htobe32(immediate));
}
