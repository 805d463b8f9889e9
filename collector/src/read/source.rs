//! One file, cut into blocks of whole lines that are parsed side by side and handed on in order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde_json::{Deserializer, Value};

use super::Skipped;
use super::line::{Block, Line, MAX_LINE_BYTES, Outcome, parse_block};

const BLOCK_BYTES: usize = 256 << 10;
/// One thread adds up what the parsers produce, and cannot keep up with more than this many.
const MAX_PARSERS: usize = 4;
/// How many blocks each parser may be ahead of that thread.
const BLOCKS_AHEAD: usize = 4;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

type Input = Box<dyn Read + Send>;

/// Its threads end when it is dropped.
#[derive(Debug)]
pub struct Source {
    name: String,
    /// Where each block will arrive once it is parsed, in the order of the file.
    blocks: Receiver<Receiver<io::Result<Block>>>,
    lines: u64,
    has_records: bool,
    first_problem: Option<String>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file): (_, Input) = if path == Path::new("-") {
            ("stdin".to_owned(), Box::new(crate::system::stdio::stdin()))
        } else {
            let name = path.display().to_string();
            let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
            (name, Box::new(file))
        };
        let count = crate::system::threads_up_to(MAX_PARSERS);
        let text = decode(file).with_context(|| format!("cannot read {name}"))?;
        let (queue, blocks) = sync_channel(BLOCKS_AHEAD * count);
        let cutter = Arc::new(Mutex::new(Cutter { text, rest: Vec::new(), queue: Some(queue) }));
        for _ in 0..count {
            let cutter = Arc::clone(&cutter);
            thread::Builder::new().spawn(move || parse_blocks(&cutter))?;
        }
        Ok(Self { name, blocks, lines: 0, has_records: false, first_problem: None })
    }

    /// Hands the next block's records to `take`, which may refuse one with a reason.
    /// Returns false at the end of the file.
    pub fn read_block(
        &mut self,
        skipped: &mut Skipped,
        mut take: impl FnMut(Line) -> Result<(), &'static str>,
    ) -> Result<bool> {
        let name = &self.name;
        let block = match self.blocks.recv().and_then(|block| block.recv()) {
            Ok(Ok(block)) => block,
            Ok(Err(error)) if error.kind() == ErrorKind::UnexpectedEof && self.has_records => {
                skipped.add(name, self.lines + 1, "the file is cut short here");
                return Ok(false);
            }
            Ok(Err(error)) if is_damage(&error) && self.has_records => {
                skipped.add(name, self.lines + 1, &format!("the rest is damaged: {error}"));
                return Ok(false);
            }
            Ok(Err(error)) => return Err(anyhow!("cannot read {name}: {error}")),
            Err(_) if self.has_records => return Ok(false),
            Err(_) => return Err(self.no_records()),
        };
        for (offset, outcome) in block.lines {
            let number = self.lines + offset + 1;
            match outcome {
                Outcome::Record(line) => {
                    self.has_records = true;
                    take(line).unwrap_or_else(|reason| skipped.add(name, number, reason));
                }
                Outcome::Unreadable(reason) => {
                    skipped.add(name, number, &reason);
                    self.first_problem.get_or_insert_with(|| format!("line {number}: {reason}"));
                }
                Outcome::TooLong => bail!(
                    "{name} line {number} is longer than the limit of {} MiB; a recording has one \
                     JSON object on each line",
                    MAX_LINE_BYTES >> 20
                ),
            }
        }
        self.lines += block.line_ends;
        Ok(true)
    }

    fn no_records(&self) -> anyhow::Error {
        anyhow!(
            "{} has no records ({}); it must hold procfreq's JSON, plain or in gzip",
            self.name,
            self.first_problem.as_deref().unwrap_or("it is empty")
        )
    }
}

/// Whether the gzip or the indented JSON of a file has gone wrong, and not the reading of it.
fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::InvalidData)
}

/// Each parser reads its own blocks, so that their text stays in its core's cache.
fn parse_blocks(cutter: &Mutex<Cutter>) -> Option<()> {
    let mut text = Vec::new();
    loop {
        let outlet = cutter.lock().ok()?.next_block(&mut text)?;
        outlet.send(Ok(parse_block(&text))).ok()?;
    }
}

fn decode(file: Input) -> io::Result<Input> {
    let (magic, file) = peek(file, GZIP_MAGIC.len() as u64)?;
    let bytes = if magic == GZIP_MAGIC { Box::new(MultiGzDecoder::new(file)) } else { file };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let (head, text) = peek(text, 64)?;
    let is_indented = matches!(head.trim_ascii_start(), [b'{', b'\n' | b'\r', ..]);
    let is_array = head.iter().filter(|byte| !byte.is_ascii_whitespace()).take(2).eq(b"[{");
    Ok(match is_indented || is_array {
        true => Box::new(OnePerLine { objects: BufReader::new(text), line: VecDeque::new() }),
        false => text,
    })
}

/// The first `count` bytes of `input`, and all of it.
fn peek(mut input: impl Read + Send + 'static, count: u64) -> io::Result<(Vec<u8>, Input)> {
    let mut head = Vec::new();
    input.by_ref().take(count).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(io::Cursor::new(head).chain(input))))
}

/// Puts each object on a line, of a file that `jq .` has indented or `jq -s .` has made an array.
struct OnePerLine {
    objects: BufReader<Input>,
    line: VecDeque<u8>,
}

impl Read for OnePerLine {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.line.is_empty() {
            match self.objects.fill_buf()?.first() {
                None => break,
                Some(byte) if b"[], \t\r\n\0".contains(byte) => self.objects.consume(1),
                Some(_) => {
                    let object = self.objects.by_ref().take(MAX_LINE_BYTES as u64);
                    let object = Value::deserialize(&mut Deserializer::from_reader(object))?;
                    writeln!(self.line, "{object}")?;
                }
            }
        }
        self.line.read(out)
    }
}

struct Cutter {
    text: Input,
    /// The start of the line that the last block ended in.
    rest: Vec<u8>,
    /// `None` after the last block.
    queue: Option<SyncSender<Receiver<io::Result<Block>>>>,
}

impl Cutter {
    /// Fills `block` with whole lines, and returns where to send their records.
    fn next_block(&mut self, block: &mut Vec<u8>) -> Option<SyncSender<io::Result<Block>>> {
        let queue = self.queue.take()?;
        let take_turn = || {
            let (outlet, parsed) = sync_channel(1);
            queue.send(parsed).ok().map(|()| outlet)
        };
        let outlet = take_turn()?;
        block.clone_from(&self.rest);
        block.reserve(BLOCK_BYTES);
        let read = self.text.by_ref().take(BLOCK_BYTES as u64).read_to_end(block);
        // A last CR may be half of a CRLF.
        let searched = block.strip_suffix(b"\r").unwrap_or(block);
        let whole = memchr::memrchr3(b'\n', b'\r', 0, searched).map_or(0, |at| at + 1);
        match read {
            Ok(BLOCK_BYTES) if searched.len() - whole <= MAX_LINE_BYTES => {
                (self.rest, self.queue) = (block.split_off(whole), Some(queue));
            }
            // The end, or a line that the parser will refuse as too long.
            Ok(_) => {}
            Err(error) => {
                block.truncate(whole);
                take_turn()?.send(Err(error)).ok()?;
            }
        }
        Some(outlet)
    }
}
