//! What a port counts, under the names that the kernel gives them on mlx5.

#[derive(Default)]
pub(crate) struct Counters {
    pub packets_sent: u64,
    pub packets_received: u64,
    /// Messages that found no receive.
    pub out_of_buffer: u64,
    pub rnr_naks_received: u64,
    pub ack_timeouts: u64,
    /// Retries after any other sign of loss.
    pub sequence_errors: u64,
}

impl Counters {
    pub fn named(&self) -> Vec<(String, u64)> {
        let named = [
            ("port_xmit_packets", self.packets_sent),
            ("port_rcv_packets", self.packets_received),
            ("out_of_buffer", self.out_of_buffer),
            ("rnr_nak_retry_err", self.rnr_naks_received),
            ("local_ack_timeout_err", self.ack_timeouts),
            ("packet_seq_err", self.sequence_errors),
        ];
        named.map(|(name, value)| (name.to_owned(), value)).into()
    }
}
