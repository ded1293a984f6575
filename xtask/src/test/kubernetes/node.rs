//! The guest that runs the kubelet, and the way from this namespace to its pods.

use std::io::Write;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::services::Services;
use super::tools::Tools;
use super::{control_plane, images};
use crate::process::{Run, command};
use crate::vm::arch::Arch;
use crate::vm::guest::{self, Machine};

/// As node.sh names it.
pub const NAME: &str = "node-1";

/// QEMU's user network, where the host's loopback is `.2`. node.sh takes `.15`, and gives its pods these.
const NETWORK: &str = "10.0.2";
const PODS: RangeInclusive<u8> = 130..=158;

pub fn boot(tools: &Tools, services: &Services) -> Result<()> {
    let (kernel, mut contents) = tools.node()?;
    let kubeconfig = control_plane::kubeconfig(&format!("{NETWORK}.2"));
    services.write("node/kubeconfig", kubeconfig)?;
    services.write("node/node.sh", include_str!("node.sh"))?;
    contents.add_tree("node", &services.dir.join("node"))?;
    contents.add_tree("node/images", &services.dir.join(images::DIR))?;

    let machine = Machine {
        arch: Arch::X86,
        memory: 2560,
        // A healthy node is silent, and every wait has a limit of its own.
        timeout: 24 * 3600,
        network: forward_ports()?,
    };
    let (cpus, mut log) = (guest::allowed_cpus()?, services.log("node")?);
    services.watch("the node", move || {
        guest::stay_on(cpus[cpus.len() - 1])?;
        let job = "exec sh /node/node.sh";
        machine.run(&kernel, 1, &contents, job, |line| {
            _ = writeln!(log, "{line}")
        })
    });
    Ok(())
}

/// Makes the guest's addresses local here, and returns a network card that forwards each to itself.
/// So a link that holds a pod's address works as it is.
fn forward_ports() -> Result<String> {
    // From this source, QEMU makes a connection seem to come from `.2`.
    let route = format!("route add local {NETWORK}.0/24 dev lo src 127.0.0.1");
    command("ip").args(route.split(' ')).run()?;
    let ports = PODS.map(|host| (host, 19435)).chain([(15, 10250)]);
    let forward =
        |(host, port)| format!(",hostfwd=tcp:{NETWORK}.{host}:{port}-{NETWORK}.{host}:{port}");
    let forwards = String::from_iter(ports.map(forward));
    Ok(format!("user,model=virtio-net-pci,ipv6=off{forwards}"))
}
