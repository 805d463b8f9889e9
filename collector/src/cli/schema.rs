//! `procfreq schema`.

use std::io::Write;

use anyhow::Result;

use crate::record::JSON_SCHEMA;
use crate::system::stdio::stdout;

#[derive(clap::Args, Debug)]
pub struct Args {}

pub fn run(_args: Args) -> Result<()> {
    Ok(writeln!(stdout(), "{:#}", *JSON_SCHEMA)?)
}
