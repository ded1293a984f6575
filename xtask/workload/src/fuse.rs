//! A slow file system.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use fuser::{
    Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner,
    OpenFlags, ReplyAttr, ReplyData, ReplyEntry, ReplyOpen, Request,
};
use serde_json::{Value, json};

use crate::run::Run;

const VALID_FOR: Duration = Duration::from_secs(3600);
const FILE: INodeNo = INodeNo(2);

/// Serve a FUSE file system in which every name is the same file of zeros
#[derive(Clone, clap::Args)]
pub struct Fuse {
    mount_point: PathBuf,
    #[arg(long)]
    mib: u64,
    /// How long each read takes
    #[arg(long, default_value_t = 0)]
    read_ms: u64,
    /// How long each open takes
    #[arg(long, default_value_t = 0)]
    open_ms: u64,
    /// Keep the file out of the page cache
    #[arg(long)]
    direct: bool,
}

impl Fuse {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let _mounted = fuser::spawn_mount(self.clone(), &self.mount_point, &Config::default())?;
        run.start()?;
        run.sleep_to_the_end();
        Ok(json!({}))
    }

    fn attributes(&self, ino: INodeNo) -> FileAttr {
        FileAttr {
            ino,
            size: self.mib << 20,
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: if ino == FILE {
                FileType::RegularFile
            } else {
                FileType::Directory
            },
            perm: 0o555,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        }
    }
}

impl Filesystem for Fuse {
    fn lookup(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEntry) {
        reply.entry(&VALID_FOR, &self.attributes(FILE), Generation(0));
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&VALID_FOR, &self.attributes(ino));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        thread::sleep(Duration::from_millis(self.open_ms));
        let flags = if self.direct {
            FopenFlags::FOPEN_DIRECT_IO
        } else {
            FopenFlags::FOPEN_KEEP_CACHE
        };
        reply.opened(FileHandle(0), flags);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        thread::sleep(Duration::from_millis(self.read_ms));
        let left = (self.mib << 20).saturating_sub(offset);
        reply.data(&vec![0; left.min(size.into()) as usize]);
    }
}
