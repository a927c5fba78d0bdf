//! The chapters on the software NIC, which has no connection manager.

mod support;

#[test]
#[cfg_attr(qemu_user, ignore = "it starts a built program")]
fn every_chapter_prints_what_its_page_shows() {
    support::check_chapters("sim:mlx5", &["connection-manager"]);
}

#[test]
#[cfg_attr(qemu_user, ignore = "it starts a built program")]
fn the_other_families_print_the_same() {
    for device in ["sim:mlx4", "sim:hns"] {
        support::check_chapters(device, &["connection-manager", "devices"]);
    }
}
