//! Unpacks the servers under `target`. Installing them would add users and start services.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, apt_install, once, unpack_debian};

const SERVERS: [&str; 3] = ["prometheus", "rsyslog", "logrotate"];
/// What those link, and the tools of the checks.
const INSTALLED: [&str; 7] =
    ["libestr0", "libfastjson4", "liblognorm5", "libpopt0", "curl", "jq", "strace"];
const FROM_PYPI: [&str; 2] = ["chdb>=4,<5", "kubernetes-validate>=1.30,<2"];

pub struct Tools {
    debian: PathBuf,
    venv: PathBuf,
    pub opensearch: PathBuf,
}

impl Tools {
    pub fn install() -> Result<Self> {
        apt_install(&INSTALLED)?;
        let cache = std::path::absolute("target/pipelines")?;
        let opensearch = crate::toolchain::conda("opensearch", &["opensearch=3.5"])?;
        let tools = Self { opensearch, debian: cache.join("debian"), venv: cache.join("venv") };
        unpack_debian(&tools.debian, &SERVERS)?;
        once(&tools.venv, || {
            Command::new("python3").args(["-m", "venv"]).arg(&tools.venv).run()?;
            let install = ["install", "-q", "--no-compile", "--disable-pip-version-check"];
            tools.python("pip").args(install).args(FROM_PYPI).run()
        })?;
        Ok(tools)
    }

    /// A file of the Debian packages.
    pub fn path(&self, path: &str) -> PathBuf {
        self.debian.join(path)
    }

    pub fn python(&self, program: &str) -> Command {
        Command::new(self.venv.join("bin").join(program))
    }
}
