//! A put, whole or in parts, through a [`Writer`] on the blocking pool.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use async_trait::async_trait;
use object_store::{MultipartUpload, PutPayload, PutResult, Result, UploadPart};
use tokio::task::spawn_blocking;

use super::{OpenFiles, e_tag, generic};
use crate::pool::Fallbacks;
use crate::{Error, Writer, lock};

#[derive(Clone)]
pub struct Upload(Arc<Inner>);

struct Inner {
    path: PathBuf,
    open: Arc<OpenFiles>,
    /// Parts may be awaited in any order, so each writes all that came before it.
    parts: Mutex<VecDeque<PutPayload>>,
    /// `None` once it has ended.
    writer: Mutex<Option<Writer>>,
}

impl Upload {
    pub async fn begin(path: PathBuf, open: Arc<OpenFiles>, fallbacks: &Fallbacks) -> Result<Self> {
        let own = path.clone();
        let writer = spawn_blocking(move || match own.parent().map(make_folder) {
            Some(Err(cause)) => Err(Error::Write { path: own, cause }),
            _ => Writer::create(own),
        });
        let writer = writer.await??;
        if !writer.fallbacks().is_empty() {
            fallbacks.add("no direct I/O for some puts: written through the page cache");
        }
        Ok(Self(Arc::new(Inner {
            path,
            open,
            parts: Mutex::default(),
            writer: Mutex::new(Some(writer)),
        })))
    }

    pub fn queue(&self, part: PutPayload) {
        lock(&self.0.parts).push_back(part);
    }

    pub async fn finish(self, replace: bool) -> Result<PutResult> {
        let finish = move || {
            self.write_queued()?;
            let writer = lock(&self.0.writer).take().ok_or_else(ended)?;
            let metadata = if replace {
                writer.finish()
            } else {
                writer.finish_new()
            }?;
            self.0.open.close(&self.0.path);
            Ok(PutResult {
                e_tag: Some(e_tag(&metadata)),
                version: None,
                extensions: Default::default(),
            })
        };
        spawn_blocking(finish).await?
    }

    fn write_queued(&self) -> Result<()> {
        let mut writer = lock(&self.0.writer);
        let writer = writer.as_mut().ok_or_else(ended)?;
        let next = || lock(&self.0.parts).pop_front();
        while let Some(part) = next() {
            part.iter().try_for_each(|bytes| writer.append(bytes))?;
        }
        Ok(())
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        self.queue(part);
        let upload = self.clone();
        Box::pin(async { spawn_blocking(move || upload.write_queued()).await? })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.clone().finish(true).await
    }

    async fn abort(&mut self) -> Result<()> {
        let upload = self.clone();
        spawn_blocking(move || lock(&upload.0.writer).take().map(drop).ok_or_else(ended)).await?
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Upload").field(&self.0.path).finish()
    }
}

fn ended() -> object_store::Error {
    generic("the upload has been completed or aborted")
}

/// Creates a folder and its parents, durably.
fn make_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|it| !it.exists()).count();
    fs::create_dir_all(folder)?;
    let mut changed = folder.ancestors().skip(1).take(missing);
    changed.try_for_each(|parent| File::open(parent)?.sync_all())
}
