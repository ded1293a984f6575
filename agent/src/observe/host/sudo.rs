//! The user behind `sudo`.

use std::env;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

#[derive(Clone, Debug)]
pub struct Invoker {
    pub uid: u32,
    pub gid: u32,
    pub name: Option<OsString>,
}

impl Invoker {
    /// `None` unless this process is root by way of sudo.
    pub fn find() -> Option<Self> {
        let id = |variable| env::var(variable).ok()?.parse().ok();
        let invoker = Self {
            uid: id("SUDO_UID")?,
            gid: id("SUDO_GID")?,
            name: env::var_os("SUDO_USER"),
        };
        (rustix::process::geteuid().is_root() && invoker.uid != 0).then_some(invoker)
    }

    /// The user's supplementary groups and home directory, as far as the user database knows.
    pub fn groups_and_home(&self) -> (Vec<u32>, Option<OsString>) {
        let Some(name) = self
            .name
            .clone()
            .and_then(|name| CString::new(name.into_vec()).ok())
        else {
            return (vec![self.gid], None);
        };
        let mut groups = vec![self.gid; 65536];
        let mut count = groups.len() as libc::c_int;
        // SAFETY: `groups` has room for `count` entries.
        let found = unsafe {
            libc::getgrouplist(name.as_ptr(), self.gid, groups.as_mut_ptr(), &raw mut count)
        };
        groups.truncate(usize::try_from(found).unwrap_or(1));
        // SAFETY: no other thread reads the user database, and the entry is copied at once.
        let home = unsafe {
            let entry = libc::getpwnam(name.as_ptr()).as_ref();
            entry.map(|entry| OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes()).to_owned())
        };
        (groups, home)
    }
}
