//! What `cm_ping` refuses before it needs a device. The rest is in `guest_cm_ping`.

mod support;

use support::run;

#[test]
fn the_other_flags_of_rping_are_refused_by_name() {
    for flag in ["-P", "-d", "-q"] {
        run(&format!("@cm_ping -s {flag}")).failed(&[&flag[..2], "not supported"]);
    }
}

#[test]
fn a_role_is_needed_and_a_client_needs_an_address() {
    run("@cm_ping").failed(&["--server", "--client"]);
    run("@cm_ping -s -c -a 127.0.0.1").failed(&["cannot be used with"]);
    run("@cm_ping -c").failed(&["--address"]);
}

#[test]
fn numbers_out_of_range_are_refused_with_the_range() {
    run("@cm_ping -s -S 22").failed(&["23 to 65535"]);
    run("@cm_ping -s -S 65536").failed(&["23 to 65535"]);
    run("@cm_ping -s -p 65536").failed(&["0 to 65535"]);
    run("@cm_ping -s -C many").failed(&["--count", "whole number"]);
}

#[test]
fn a_loopback_address_is_refused_however_it_is_written() {
    for address in ["127.0.0.1", "::1", "[::1]"] {
        run(&format!("@cm_ping -cvV -a {address}")).failed(&["loopback address"]);
    }
}

#[test]
fn the_help_lists_the_flags_that_work() {
    let help = run("@cm_ping --help");
    help.succeeded(&[
        "-s,",
        "-c,",
        "-a,",
        "-p,",
        "-C,",
        "-S,",
        "-v,",
        "-V, --validate",
    ]);
    assert!(!help.stdout.contains("-P"));
}
