//! Ollama's registries, from a double that asks for tokens and redirects its blobs.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::sha256;
use crate::support::Node;
use crate::support::server::{Reply, Server};
use crate::support::tls::TlsFront;

const R2: &str = "dd20bb891979d25aebc8bec07b2b3bbc.r2.cloudflarestorage.com";

#[test]
#[ignore = "needs nginx and openssl"]
fn the_shipped_grants_admit_registries_their_token_servers_and_their_redirects() {
    let blob =
        |content: &str| json!({"digest": format!("sha256:{}", sha256(content.as_bytes())), "size": content.len()});
    let manifest = format!("{:#}\n", json!({"config": blob("config"), "layers": [blob("model"), blob("model")]}));
    let served = manifest.clone();
    let issued = AtomicUsize::new(0);
    let server = Server::start(move |request| {
        let host = request.header("host").unwrap();
        let target = request.target.as_str();
        // The manifest's token has expired by the time of the blobs.
        let token = request.header("authorization").and_then(|it| it.strip_prefix("Bearer ")?.parse::<usize>().ok());
        let is_valid = token.is_some_and(|token| token > 0 || target.contains("manifests"));
        let challenge = "Bearer realm=\"https://ollama.com/token\",service=\"reg\",scope=\"repository:a/b:pull\"";
        match (host, target.rsplit_once("sha256:")) {
            ("ollama.com", _) if target == "/token?service=reg&scope=repository%3Aa%2Fb%3Apull" => {
                Reply::new(200, json!({"token": issued.fetch_add(1, SeqCst).to_string()}).to_string())
            }
            (R2, Some((_, hex))) if token.is_none() => {
                Reply::file(request, if hex == sha256(b"model") { b"model" } else { b"config" }, "e")
            }
            ("registry.ollama.ai", _) if !is_valid => Reply::new(401, "").header("www-authenticate", challenge),
            (_, Some((_, hex))) => Reply::new(307, "").header("location", &format!("https://{R2}/sha256:{hex}")),
            _ if !request.header("accept").is_some_and(|it| it.contains("manifest.v2+json")) => Reply::new(400, ""),
            ("registry.ollama.ai", _) if target == "/v2/library/tiny/manifests/latest" => {
                Reply::new(200, served.as_bytes())
            }
            ("hf.co", _) if target == "/v2/Me/Repo/manifests/Q8_0" => Reply::new(200, served.as_bytes()),
            _ => Reply::new(400, r#"{"error": "The specified tag is not a valid quantization scheme."}"#),
        }
    });
    let front = TlsFront::start(&["registry.ollama.ai", "ollama.com", "hf.co", R2], &server);
    let node = Node::offline().with(&front.config);
    for (name, path) in
        [("tiny", "registry.ollama.ai/library/tiny/latest"), ("hf.co/Me/Repo:Q8_0", "hf.co/Me/Repo/Q8_0")]
    {
        let mut expected: Vec<String> =
            ["config", "model"].map(|it| format!("blobs/sha256-{}={it}", sha256(it.as_bytes()))).into();
        expected.sort();
        expected.push(format!("manifests/{path}={manifest}"));
        assert_eq!(node.pull(&json!(format!("ollama://{name}"))).texts(), expected);
    }
    node.pull(&json!("ollama://hf.co/Me/Repo:Q9")).exits(1).says("not a valid quantization scheme");
}
