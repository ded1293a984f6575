//! Tests in a guest that has cgroup v1 alone, as older distributions do.

use std::fs;

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn two_cgroups_are_two_groups_under_v1_alone() {
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    assert!(
        mounts.contains(" cgroup ") && !mounts.contains(" cgroup2 "),
        "{mounts}"
    );
    crate::kernel::daemon::one_name_in_two_cgroups_is_two_groups();
}
