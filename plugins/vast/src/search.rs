//! Searches the marketplace.

use berth_sdk::provider::{HOURS_IN_A_MONTH, Offer, Query};
use berth_sdk::{Result, Value, json};
use serde::Deserialize;

use crate::api::{accepted, request};

const MAX_OFFERS: u32 = 64;
const MIN_RELIABILITY: f64 = 0.95;
/// In Mbit/s. A slower host is billed for hours of pulling.
const MIN_DOWNLOAD_SPEED: u32 = 128;

#[derive(Deserialize)]
struct Found {
    offers: Vec<Ask>,
}

#[derive(Deserialize)]
struct Ask {
    id: u64,
    gpu_name: String,
    num_gpus: u32,
    /// Megabytes.
    gpu_ram: f64,
    geolocation: Option<String>,
    dph_total: f64,
    /// For a GB and a month.
    storage_cost: Option<f64>,
}

/// Vast matches only whole names, so this gives those that a short one may stand for.
fn names_for(gpu: &str) -> Vec<String> {
    let upper = gpu.to_uppercase().replace(['_', '-'], " ").replace("RTX", "RTX ");
    let words: Vec<&str> = upper.split_whitespace().filter(|it| !["NVIDIA", "GEFORCE", "TESLA"].contains(it)).collect();
    let name = &words.join(" ").replace("TI", "Ti").replace(" ADA", "Ada").replace("ADA", "Ada");
    let with = |before| ["", " SXM", " SXM4", " PCIE", " NVL", " Ti"].map(|after| format!("{before}{name}{after}"));
    ["", "RTX ", "Tesla "].into_iter().flat_map(with).chain([gpu.into()]).collect()
}

fn filter(query: &Query) -> Value {
    let always = [
        ("type", json!("ondemand")),
        ("rentable", json!({"eq": true})),
        ("rented", json!({"eq": false})),
        ("verified", json!({"eq": true})),
        ("reliability", json!({"gte": MIN_RELIABILITY})),
        ("inet_down", json!({"gte": MIN_DOWNLOAD_SPEED})),
        ("direct_port_count", json!({"gte": 1})),
        ("num_gpus", json!({"eq": query.gpu_count})),
        ("gpu_ram", json!({"gte": query.gpu_memory_gb.saturating_mul(1024).saturating_sub(512)})),
        ("disk_space", json!({"gte": query.disk_gb})),
        ("allocated_storage", json!(query.disk_gb)),
        ("order", json!([["dph_total", "asc"]])),
        ("limit", json!(MAX_OFFERS)),
    ];
    // Vast keeps the version as a decimal, so a minor version above 9 must not pass for a lower one.
    let as_decimal = |(major, minor): (u32, u32)| (f64::from(major) * 10.0 + f64::from(minor.min(10))) / 10.0;
    let asked = [
        query.gpu.as_ref().map(|gpu| ("gpu_name", json!({"in": names_for(gpu)}))),
        query.region.as_ref().map(|country| ("geolocation", json!({"in": [country.to_uppercase()]}))),
        query.min_cuda.map(|version| ("cuda_max_good", json!({"gte": as_decimal(version)}))),
        query.max_price.map(|price| ("dph_total", json!({"lte": price}))),
    ];
    always.into_iter().chain(asked.into_iter().flatten()).collect()
}

pub fn offers(query: &Query) -> Result<Vec<Offer>> {
    if query.needs_engine || query.os_image.is_some() || query.region.as_ref().is_some_and(|code| code.len() != 2) {
        return Ok(Vec::new());
    }
    let Found { offers } = accepted(request("POST", "/v0/bundles/")?.json(&filter(query)).send()?)?.parse()?;
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    let offer = |ask: Ask| Offer {
        gpu_count: ask.num_gpus,
        gpu_memory_gb: (ask.gpu_ram / 1024.0).round() as u32,
        region: ask.geolocation.unwrap_or_default().rsplit(',').next().unwrap_or_default().trim().into(),
        stopped_price: ask.storage_cost.unwrap_or(0.0) * f64::from(query.disk_gb) / HOURS_IN_A_MONTH,
        ..Offer::new(query, ask.id.to_string(), ask.gpu_name, ask.dph_total)
    };
    Ok(offers.into_iter().map(offer).collect())
}
