//! Container and pod ids, as runtimes spell them in cgroup paths.

/// `cgroup`, and `container_id` and `pod_uid` where the path has them.
pub fn labels(cgroup: String) -> Vec<(&'static str, String)> {
    let [container, pod] = ids(&cgroup);
    let all = [
        ("cgroup", Some(cgroup)),
        ("container_id", container),
        ("pod_uid", pod),
    ];
    Vec::from_iter(all.into_iter().filter_map(|(key, it)| Some((key, it?))))
}

/// The container's id and the pod's uid.
pub fn ids(cgroup: &str) -> [Option<String>; 2] {
    // Search from the end, since with nested runtimes the user knows the innermost one.
    let parts = || cgroup.rsplit(['/', ':']);
    [
        parts().find_map(container_id).map(str::to_owned),
        parts().find_map(pod_uid),
    ]
}

/// `ID` or `RUNTIME-ID`, perhaps with `.scope`.
pub fn container_id(part: &str) -> Option<&str> {
    let part = part.strip_suffix(".scope").unwrap_or(part);
    let (runtime, id) = part.rsplit_once('-').unwrap_or(("", part));
    // conmon is the runtime's monitor, and lives beside the container.
    (is_hex(id, 64) && !runtime.ends_with("conmon")).then_some(id)
}

/// `podUID`, or systemd's `kubepods-QOS-podUID.slice` with underscores for the dashes.
pub fn pod_uid(part: &str) -> Option<String> {
    let (before, uid) = part
        .strip_suffix(".slice")
        .unwrap_or(part)
        .rsplit_once("pod")?;
    let uid = uid.replace('_', "-");
    // A static pod has a hash in place of a UUID.
    let valid = matches!(uid.len(), 32 | 36) && is_hex(&uid.replace('-', ""), 32);
    (valid && (before.is_empty() || before.ends_with('-'))).then_some(uid)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_runtimes_spelling() {
        let id = "0123456789abcdef".repeat(4);
        let outer = "f".repeat(64);
        let uid = "2c48913c-b29f-11e7-9350-020968147796";
        let hash = "5e".repeat(16);
        let pod = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        let slice = format!("/kubepods.slice/kubepods-burstable.slice/{pod}");
        let check = |path: String, has_container: bool, pod: Option<&str>| {
            let labels = super::labels(path.clone());
            let get = |key| labels.iter().find(|it| it.0 == key).map(|it| &*it.1);
            assert_eq!(get("cgroup"), Some(&*path));
            assert_eq!(get("container_id"), has_container.then_some(&*id), "{path}");
            assert_eq!(get("pod_uid"), pod, "{path}");
        };
        for path in [
            format!("/docker/{id}"),
            format!("/system.slice/docker-{id}.scope"),
            format!("/docker/{outer}/docker/{id}"),
            format!("/machine.slice/libpod-{id}.scope/container"),
        ] {
            check(path, true, None);
        }
        for path in [
            format!("/kubepods/burstable/pod{uid}/{id}"),
            format!("/kubepods/pod{uid}/crio-{id}"),
            format!("{slice}/cri-containerd-{id}.scope"),
            format!("{slice}/crio-{id}.scope/container"),
            format!("/system.slice/containerd.service/{pod}:cri-containerd:{id}"),
        ] {
            check(path, true, Some(uid));
        }
        check(format!("/kubepods/pod{hash}/{id}"), true, Some(&hash));
        check(format!("{slice}/crio-conmon-{id}.scope"), false, Some(uid));
        for path in ["", "/", "/system.slice/podman.service", "/docker/abc"] {
            check(path.to_owned(), false, None);
        }
        check(format!("/tripod{uid}"), false, None);
    }
}
