//! A real MinIO on loopback, with s5cmd to look into it.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::engine::sh;
use super::{Node, Process, Ran, eventually, free_address};

pub const KEY: &str = "testkey";
pub const SECRET: &str = "test/secret+123";

pub struct Minio {
    pub origin: String,
    pub folder: tempfile::TempDir,
    _process: Process,
}

impl Minio {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = free_address();
        let mut minio = Command::new("minio");
        minio.envs([
            ("MINIO_ROOT_USER", KEY),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        minio
            .env("HOME", folder.path())
            .args(["server", "--quiet", "--address", &address])
            .arg(folder.path().join("data"));
        let minio =
            Self { origin: format!("http://{address}"), _process: Process::spawn(minio.stderr(Stdio::null())), folder };
        eventually("MinIO", || (minio.s5cmd(&["ls"]).code == 0).then_some(()));
        minio
    }

    pub fn s5cmd(&self, args: &[&str]) -> Ran {
        let mut s5cmd = Command::new("s5cmd");
        s5cmd.envs([
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        Ran::of(s5cmd.args(["--numworkers", "8", "--endpoint-url", &self.origin]).args(args))
    }

    /// `public` are the actions that anyone may take.
    pub fn bucket(&self, name: &str, public: &[&str], objects: impl IntoIterator<Item = (String, Vec<u8>)>) {
        let local = self.folder.path().join(name);
        for (key, content) in objects {
            fs::create_dir_all(local.join(&key).parent().unwrap()).unwrap();
            fs::write(local.join(key), content).unwrap();
        }
        self.s5cmd(&["mb", &format!("s3://{name}")]).exits(0);
        self.s5cmd(&["cp", &format!("{}/", local.display()), &format!("s3://{name}/")]).exits(0);
        let resource =
            |action: &str| format!("arn:aws:s3:::{name}{}", if action == "s3:GetObject" { "/*" } else { "" });
        let statements = public
            .iter()
            .map(|action| json!({"Effect": "Allow", "Principal": "*", "Action": action, "Resource": resource(action)}));
        if !public.is_empty() {
            self.put(
                &format!("{name}?policy="),
                &json!({"Version": "2012-10-17", "Statement": Vec::from_iter(statements)}).to_string(),
            );
        }
    }

    /// Makes a signed request with these options of curl, and gives the reply.
    pub fn curl(&self, options: &str, path: &str) -> String {
        let signed =
            format!("--aws-sigv4 aws:amz:us-east-1:s3 -u {KEY}:{SECRET} -H x-amz-content-sha256:UNSIGNED-PAYLOAD");
        sh(&format!("curl -fsS --noproxy '*' {signed} {options} '{}/{path}'", self.origin))
    }

    pub fn put(&self, path: &str, body: &str) {
        self.curl(&format!("-X PUT -d '{body}'"), path);
    }

    /// The ids of the multipart uploads that are open for one key.
    pub fn open_uploads(&self, bucket: &str, key: &str) -> Vec<String> {
        let listing = self.curl("", &format!("{bucket}?prefix={}&uploads=", key.replace('/', "%2F")));
        listing.split("<UploadId>").skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
    }

    pub fn node(&self) -> Node {
        Node::offline().with(format!("plugins.s3.settings.endpoint = {:?}", self.origin))
    }
}

pub fn signed(url: &str, secret: &str) -> Value {
    json!({"type": "S3", "url": url, "IAM": {"REGION": "us-east-1", "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": secret}})
}
