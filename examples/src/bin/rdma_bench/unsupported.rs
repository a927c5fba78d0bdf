//! perftest's other flags, so that each is refused by its name and not as a typing mistake.

use clap::error::{ContextKind, ErrorKind};

const FLAGS: &str = "
    -A --atomic_type  -C --report-cycles  -f --margin  -g --mcg  -H --report-histogram
    -L --hop_limit  -M --MGID  -N --noPeak  -O --dualport  -U --report-unsorted
    -W --report-counters  -w --limit_bw  -X --vector  -y --limit_msgrate  -z --com_rdma_cm
    --aes_block_size --aes_xts --burst_size --cpu_util --credentials_path --data_enc_key_app_path
    --data_enc_keys_number --disable_pcie_relaxed --dlid --dont_xchg_versions --encrypt_on_tx
    --force-link --inline_recv --ipv6 --kek_path --latency_gap --log_active_dci_streams
    --log_dci_streams --mmap --mmap-offset --mr_per_qp --odp --out_json --out_json_file --output
    --perform_warm_up --pkey_index --rate_limit --rate_limit_type --rate_units --recv_post_list
    --report-both --report-per-port --retry_count --reversed --run_infinitely --sig_before
    --source_ip --typical_pkt_size --use-srq --use_cuda --use_hugepages --use_old_post_send
    --use_rocm --wait_destroy
";

/// Says so, if the flag that the parser did not know is one of perftest's.
pub fn explain(error: &clap::Error) -> Option<String> {
    let given = error.get(ContextKind::InvalidArg)?.to_string();
    let mut flags = FLAGS.split_whitespace();
    let flag = flags.find(|flag| error.kind() == ErrorKind::UnknownArgument && *flag == given)?;
    let long = flags.next().filter(|_| !flag.starts_with("--"));
    let long = long.map_or(String::new(), |long| format!(" ({long})"));
    Some(format!(
        "perftest's {flag}{long} is not supported (--help lists the flags that are)"
    ))
}
