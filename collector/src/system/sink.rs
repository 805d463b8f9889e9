//! Where output goes: a standard stream, or a file that is only ever appended to.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::OFlags;

use super::safe_open::{open_safely, open_successor};
use super::stdio::Blocking;

/// A buffered destination. Errors name it.
#[derive(Debug)]
pub struct Sink {
    out: BufWriter<Blocking<File>>,
    path: Option<PathBuf>,
}

impl Sink {
    /// Opens `path` for appending, or takes `stream` if there is no path or it is `-`.
    pub fn open(path: Option<&Path>, stream: impl AsFd) -> Result<Self> {
        let (file, path) = match path {
            None => (stream.as_fd().try_clone_to_owned()?.into(), None),
            Some(path) if path == Path::new("-") => {
                (io::stdout().as_fd().try_clone_to_owned()?.into(), None)
            }
            Some(path) => {
                (on_a_new_line(open_safely(path, OFlags::APPEND)?)?, Some(path.to_owned()))
            }
        };
        Ok(Self { out: BufWriter::with_capacity(64 << 10, Blocking(file)), path })
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn file(&self) -> &File {
        &self.out.get_ref().0
    }

    pub fn file_id(&self) -> Option<FileId> {
        self.file().metadata().ok().map(identity)
    }

    /// Whether another file has taken the path, as it does a moment before logrotate's signal.
    pub fn is_replaced(&self) -> bool {
        let at_path = self.path().and_then(file_at);
        at_path.is_some() && at_path != self.file_id()
    }

    /// Opens the path again, for log rotation. Returns whether that began a new file.
    pub fn reopen(&mut self) -> Result<bool> {
        self.flush()?;
        let Some(path) = &self.path else { return Ok(false) };
        self.out.get_mut().0 = on_a_new_line(open_successor(path, self.file())?)?;
        Ok(self.file().metadata().is_ok_and(|file| file.is_file() && file.len() == 0))
    }

    /// Width and height in cells. There is no limit outside a terminal.
    pub fn size(&self) -> (usize, usize) {
        match rustix::termios::tcgetwinsize(self.file()) {
            Ok(size) if size.ws_col > 0 && size.ws_row > 0 => {
                (size.ws_col.into(), size.ws_row.into())
            }
            Ok(_) => (80, 24),
            Err(_) => (usize::MAX, usize::MAX),
        }
    }

    fn named(&self, error: io::Error) -> io::Error {
        let name = self.path.as_deref().unwrap_or(Path::new("the output")).display();
        io::Error::new(error.kind(), format!("cannot write to {name}: {error}"))
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).map_err(|error| self.named(error))
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|error| self.named(error))
    }
}

/// A device and an inode.
pub type FileId = (u64, u64);

pub fn file_at(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(identity)
}

fn identity(file: Metadata) -> FileId {
    (file.dev(), file.ino())
}

fn on_a_new_line(mut file: File) -> Result<File> {
    // A run that was killed, or met a full disk, can leave half a line. Ours must not join it.
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.len() > 0 {
        let mut last = [b'\n'];
        file.read_at(&mut last, metadata.len() - 1)?;
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
    }
    Ok(file)
}
