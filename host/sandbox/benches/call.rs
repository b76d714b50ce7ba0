//! A fresh instance and one call, through the sandbox and on Wasmtime with its defaults and no host.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use berth_net::{NetError, Policy, Request, Response};
use berth_sandbox::{HostServices, Sandbox};
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Result, Store};

wasmtime::component::bindgen!({
    path: "../../wit",
    inline: "package berth:bench; world bare { export berth:plugin/manifest@0.1.0; }",
});

const ROUNDS: usize = 21;
const CALLS: u32 = 500;
const TARGET: f64 = 2.0;

struct Nowhere;

#[async_trait]
impl HostServices for Nowhere {
    async fn send_once(&self, _: &Policy, _: Request) -> Result<Response, NetError> {
        Err(NetError::Invalid("there is no network".into()))
    }

    fn secret(&self, _: &str) -> Result<Option<String>, String> {
        Ok(None)
    }
}

async fn microseconds(call: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    for _ in 0..CALLS {
        call().await?;
    }
    Ok(started.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS))
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

#[tokio::main]
async fn main() -> Result<()> {
    let file = Path::new("../../plugins/dist/container.wasm");
    let cache = tempfile::tempdir()?;
    let plugin = Sandbox::new(cache.path())?.open("container", file, Arc::new(Nowhere)).await?;
    let engine = Engine::default();
    let component = Component::from_binary(&engine, &std::fs::read(file)?)?;
    let mut linker = Linker::<()>::new(&engine);
    linker.define_unknown_imports_as_traps(&component)?;
    let linked = BarePre::new(linker.instantiate_pre(&component)?)?;
    let bare = async || {
        let mut store = Store::new(&engine, ());
        linked.instantiate(&mut store)?.berth_plugin_manifest().call_describe(&mut store).map(drop)
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let ours = microseconds(async || Ok(plugin.describe().await.map(drop)?));
        rounds.push((microseconds(bare).await?, ours.await?));
    }
    let bare = median(rounds.iter().map(|it| it.0));
    let ours = median(rounds.iter().map(|it| it.1));
    let verdict = if ours / bare <= TARGET { "met" } else { "MISSED" };
    println!("| fresh instance and call | {bare:.0} µs | {ours:.0} µs | {:.2}× | {TARGET}×, {verdict} |", ours / bare);
    Ok(())
}
