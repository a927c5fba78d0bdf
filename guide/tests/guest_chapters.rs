//! The chapters on a real kernel.

mod support;

#[test]
fn soft_roce_prints_the_same_as_the_software_nic() {
    support::check_chapters(
        "rxe0",
        &[
            "devices",
            "testing",
            "testing-async",
            "testing-solution",
            "unordered",
        ],
    );
}
