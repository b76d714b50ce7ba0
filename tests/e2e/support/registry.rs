//! A real image registry on loopback, which may ask for a login.

use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::engine::{root_archive, sh};
use super::{Process, eventually, free_address};

pub const USER: &str = "reader";
pub const PASSWORD: &str = "correct-horse";
pub const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub fn image_config(diff_ids: &[String]) -> Value {
    let root = json!({"type": "layers", "diff_ids": diff_ids});
    json!({"architecture": ARCHITECTURE, "os": "linux", "config": {"Env": ["PATH=/bin"]}, "rootfs": root})
}

pub struct Registry {
    pub authority: String,
    folder: tempfile::TempDir,
    _process: Process,
}

impl Registry {
    pub fn start(needs_login: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = free_address();
        let path = |name| folder.path().join(name);
        let storage = json!({"filesystem": {"rootdirectory": path("data")}});
        let mut config = json!({"version": "0.1", "storage": storage, "http": {"addr": authority}});
        if needs_login {
            fs::write(path("users"), sh(&format!("htpasswd -nbB {USER} {PASSWORD}"))).unwrap();
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": path("users")}});
        }
        fs::write(path("config.yml"), config.to_string()).unwrap();
        let mut serve = Command::new("docker-registry");
        let process =
            Process::spawn(serve.arg("serve").arg(path("config.yml")).stdout(Stdio::null()).stderr(Stdio::null()));
        eventually("the registry", || TcpStream::connect(&authority).ok());
        Self { authority, folder, _process: process }
    }

    /// Uploads a file, and describes it as a manifest does.
    fn upload(&self, repository: &str, file: &str, media_type: &str) -> Value {
        let path = self.folder.path().join(file);
        let curl = self.curl();
        let digest = sha256(&path);
        let uploads = format!("http://{}/v2/{repository}/blobs/uploads/", self.authority);
        let location = sh(&format!("{curl} -X POST -o /dev/null -w '%header{{location}}' {uploads}"));
        sh(&format!("{curl} -T {} '{location}&digest={digest}'", path.display()));
        json!({"mediaType": media_type, "digest": digest, "size": path.metadata().unwrap().len()})
    }

    fn curl(&self) -> String {
        format!("curl -fsS --noproxy '*' -u {USER}:{PASSWORD}")
    }

    /// Publishes an image whose `/marker` holds `marker`, without the engine ever seeing it. Gives its name and digest.
    pub fn publish(&self, repository: &str, marker: &str) -> (String, String) {
        self.publish_layers(repository, &[marker])
    }

    /// The same with a layer for each of `markers`, of which the last shows. Equal markers give equal layers.
    pub fn publish_layers(&self, repository: &str, markers: &[&str]) -> (String, String) {
        let path = |name: &str| self.folder.path().join(name);
        let mut diff_ids = Vec::new();
        let mut layers = Vec::new();
        for marker in markers {
            let tar = path(&format!("layer-{marker}"));
            if !tar.exists() {
                root_archive(&tar, |root| fs::write(root.join("marker"), marker).unwrap());
                sh(&format!("gzip -1k '{}'", tar.display()));
            }
            diff_ids.push(sha256(&tar));
            let media_type = "application/vnd.docker.image.rootfs.diff.tar.gzip";
            layers.push(self.upload(repository, &format!("layer-{marker}.gz"), media_type));
        }
        fs::write(path("config"), image_config(&diff_ids).to_string()).unwrap();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": self.upload(repository, "config", "application/vnd.docker.container.image.v1+json"),
            "layers": layers,
        });
        self.put_manifest(repository, &manifest)
    }

    /// In the layout of `wkg oci push`. Gives its name and its manifest's digest.
    pub fn publish_component(&self, repository: &str, component: &[u8]) -> (String, String) {
        let path = |name| self.folder.path().join(name);
        fs::write(path("layer"), component).unwrap();
        let config = json!({
            "created": "2026-01-01T00:00:00Z", "architecture": "wasm", "os": "wasip2",
            "layerDigests": [sha256(&path("layer"))], "component": {"exports": [], "imports": []},
        });
        fs::write(path("config"), config.to_string()).unwrap();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self.upload(repository, "config", "application/vnd.wasm.config.v0+json"),
            "layers": [self.upload(repository, "layer", "application/wasm")],
        });
        self.put_manifest(repository, &manifest)
    }

    fn put_manifest(&self, repository: &str, manifest: &Value) -> (String, String) {
        let path = self.folder.path().join("manifest");
        let media_type = manifest["mediaType"].as_str().unwrap();
        fs::write(&path, manifest.to_string()).unwrap();
        let url = format!("http://{}/v2/{repository}/manifests/latest", self.authority);
        sh(&format!("{} -H 'Content-Type: {media_type}' -T {} {url}", self.curl(), path.display()));
        (format!("{}/{repository}", self.authority), sha256(&path))
    }

    /// A manifest or a blob of JSON, at a path below `/v2/`.
    pub fn json(&self, path: &str) -> Value {
        let accept = "Accept: application/vnd.oci.image.manifest.v1+json";
        serde_json::from_str(&sh(&format!("{} -H '{accept}' http://{}/v2/{path}", self.curl(), self.authority)))
            .unwrap()
    }

    /// Where the registry keeps a blob.
    pub fn blob(&self, hex: &str) -> std::path::PathBuf {
        self.folder.path().join(format!("data/docker/registry/v2/blobs/sha256/{hex:.2}/{hex}/data"))
    }
}

fn sha256(path: &std::path::Path) -> String {
    format!("sha256:{:.64}", sh(&format!("sha256sum {}", path.display())))
}
