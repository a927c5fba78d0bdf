//! The error codes that the ConnectX families share.

use rdma_providers::connectx::syndrome;

use super::Status;

impl Status {
    /// The syndrome of an mlx4 or mlx5 error CQE.
    pub fn syndrome(self) -> u8 {
        match self {
            Self::LocalLength | Self::DatagramTooLong => syndrome::LOCAL_LENGTH,
            Self::LocalQpOperation | Self::Efa(_) => syndrome::LOCAL_OPERATION,
            Self::LocalProtection => syndrome::LOCAL_PROTECTION,
            Self::Flushed => syndrome::FLUSHED,
            Self::BadResponse => syndrome::BAD_RESPONSE,
            Self::LocalAccess => syndrome::LOCAL_ACCESS,
            Self::RemoteInvalidRequest => syndrome::REMOTE_INVALID_REQUEST,
            Self::RemoteAccess => syndrome::REMOTE_ACCESS,
            Self::RemoteOperation => syndrome::REMOTE_OPERATION,
            Self::RetryExceeded => syndrome::RETRY_EXCEEDED,
            Self::RnrRetryExceeded => syndrome::RNR_RETRY_EXCEEDED,
        }
    }
}
