//! The programs that make up the cluster.

use std::path::PathBuf;

use anyhow::Result;

use crate::build::Executables;
use crate::setup::debs::{self, Debs};
use crate::setup::{apt, conda};
use crate::vm::arch::Arch;
use crate::vm::initramfs::Contents;
use crate::vm::kernel::Kernel;
use crate::{chart, paths, vm};

const CONDA_PACKAGES: [&str; 3] = [
    "kubernetes-server=1.34",
    "kubernetes-client=1.34",
    "etcd=3.4",
];

/// For the node's network card and its pods' interfaces, in the order of loading.
const MODULES: [&str; 9] = [
    "virtio",
    "virtio_ring",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "failover",
    "net_failover",
    "virtio_net",
    "veth",
];

pub struct Tools {
    /// Holds etcd and the programs of Kubernetes.
    pub bin: PathBuf,
    pub prometheus: PathBuf,
    pub alertmanager: PathBuf,
    /// The `/usr/share` of Alertmanager's package.
    pub alertmanager_data: PathBuf,
}

impl Tools {
    pub fn provide() -> Result<Self> {
        let prefix = paths::cache().join("kubernetes");
        conda::install(&prefix, &CONDA_PACKAGES)?;
        chart::helm()?;
        vm::provide_tools(Arch::X86)?;
        apt::provide(&[("curl", "curl"), ("ip", "iproute2"), ("openssl", "openssl")])?;
        let alertmanager = "prometheus-alertmanager";
        let tools = Self {
            bin: prefix.join("bin"),
            prometheus: debs::borrow("prometheus", "prometheus")?,
            alertmanager: Debs::Native.program(alertmanager, alertmanager)?,
            alertmanager_data: Debs::Native.unpack(alertmanager)?.join("usr/share"),
        };
        tools.node()?;
        Ok(tools)
    }

    /// The node's kernel and programs.
    pub fn node(&self) -> Result<(Kernel, Contents)> {
        let debs = Debs::Native;
        let programs = [
            self.bin.join("kubelet"),
            debs.program("containerd", "containerd")?,
            debs.program("containerd-shim-runc-v2", "containerd")?,
            debs.program("ctr", "containerd")?,
            debs.program("runc", "runc")?,
        ];
        let mut contents = Contents::gather(Arch::X86, &Executables::default(), &programs)?;
        let plugins = debs.unpack("containernetworking-plugins")?;
        for name in ["host-local", "loopback", "ptp"] {
            let plugin = plugins.join("usr/lib/cni").join(name);
            contents.add(format!("opt/cni/bin/{name}"), &plugin)?;
        }
        // With these, containerd confines pods as it does on Debian and Ubuntu.
        let parser = debs.program("apparmor_parser", "apparmor")?;
        contents.add("sbin/apparmor_parser", &parser)?;
        for dir in [
            "etc/apparmor",
            "etc/apparmor.d",
            "usr/share/apparmor-features",
        ] {
            contents.add_tree(dir, &debs.unpack("apparmor")?.join(dir))?;
        }
        let kernel = Kernel::find("6.12", Arch::X86)?.with_modules(&MODULES)?;
        Ok((kernel, contents))
    }
}
