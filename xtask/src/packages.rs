//! Installs the Debian packages that a task lacks, and says so.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{Run, as_root, command, find, say, servers_folder};

/// A program (or a file's absolute path), and the package that has it.
pub type Need = (&'static str, &'static str);

pub fn install_missing(needs: &[Need]) -> Result<()> {
    let is_there = |name: &str| if name.starts_with('/') { Path::new(name).exists() } else { find(name).is_some() };
    let missing = needs.iter().filter(|(name, _)| !is_there(name));
    install(missing.map(|(_, package)| *package).collect())
}

pub fn install(mut packages: Vec<&str>) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    ensure!(find("apt-get").is_some(), "install what Debian calls {}, and run this again", packages.join(", "));
    as_root(&["apt-get", "update", "-qq"]).run()?;
    // Debian 13 moved the client out of docker.io.
    if !command("apt-cache", &["show", "docker-cli"]).read().is_ok_and(|record| !record.is_empty()) {
        packages.iter_mut().filter(|package| **package == "docker-cli").for_each(|package| *package = "docker.io");
    }
    packages.sort_unstable();
    packages.dedup();
    say(format!("installing Debian's {}", packages.join(", ")));
    // SYSTEMD_OFFLINE keeps the packages from starting their own daemons now.
    let quietly = ["DEBIAN_FRONTEND=noninteractive", "SYSTEMD_OFFLINE=1", "apt-get", "install", "-y", "-qq"];
    as_root(&quietly).arg("--no-install-recommends").args(packages).read().map(drop)
}

/// MinIO, s5cmd and Ollama, which Debian lacks. `false` if they are missing and there is no micromamba to get them.
pub fn install_servers() -> Result<bool> {
    if ["minio", "s5cmd", "ollama"].into_iter().all(|program| find(program).is_some()) {
        return Ok(true);
    }
    if find("micromamba").is_none() {
        return Ok(false);
    }
    say(format!("installing conda-forge's MinIO, s5cmd and Ollama in {}", servers_folder().display()));
    let mut create = command("micromamba", &["create", "-y", "-q", "-c", "conda-forge", "-p"]);
    create.arg(servers_folder()).args(["minio-server", "s5cmd", "ollama=*=cpu*"]).run().map(|()| true)
}
