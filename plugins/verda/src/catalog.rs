//! Instance types, where they are free, and their OS images.

use berth_sdk::http::encode;
use berth_sdk::provider::{HOURS_IN_A_MONTH, Offer, Query};
use berth_sdk::{Error, ErrorKind, Result, Value, quote};
use serde::Deserialize;

use crate::api::{amount, get};

const PRICE_OF_A_GB_MONTH: f64 = 0.2;

#[derive(Deserialize)]
struct InstanceType {
    instance_type: String,
    model: Option<String>,
    price_per_hour: Value,
    currency: Option<String>,
    gpu: Gpus,
    gpu_memory: Memory,
    supported_os: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Gpus {
    number_of_gpus: u32,
}

/// Of all its GPUs together.
#[derive(Deserialize)]
struct Memory {
    size_in_gigabytes: u32,
}

#[derive(Deserialize)]
struct Stock {
    location_code: String,
    availabilities: Vec<String>,
}

#[derive(Deserialize)]
struct Image {
    id: String,
    image_type: String,
    #[serde(default)]
    details: Vec<String>,
    #[serde(default)]
    is_cluster: bool,
}

impl Image {
    fn words(&self) -> String {
        format!("{} {}", self.image_type, self.details.join(" ")).to_lowercase()
    }

    fn cuda(&self) -> Option<(u32, u32)> {
        let version = |after: &str| {
            let (major, rest) = after.trim_start_matches([' ', '-']).split_once('.')?;
            Some((major.parse().ok()?, rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?))
        };
        self.words().split("cuda").skip(1).find_map(version)
    }
}

/// The named image, or else the one with Docker and the newest CUDA, which runs older programs too.
fn choose<'a>(images: impl DoubleEndedIterator<Item = &'a Image>, query: &Query) -> Option<&'a Image> {
    let fits = |image: &&Image| match &query.os_image {
        Some(name) => image.image_type == *name || image.id == *name,
        None => !image.is_cluster && image.words().contains("docker") && image.cuda().is_some(),
    };
    images.rev().filter(fits).filter(|image| image.cuda() >= query.min_cuda).max_by_key(|image| image.cuda())
}

pub fn offers(query: &Query) -> Result<Vec<Offer>> {
    let types: Vec<InstanceType> = get("/instance-types?currency=usd")?;
    let stocks: Vec<Stock> = get("/instance-availability?is_spot=false")?;
    let images: Vec<Image> = get("/images")?;
    let is_listed = |name: &&String| images.iter().any(|image| [&image.image_type, &image.id].contains(name));
    if let Some(name) = query.os_image.as_ref().filter(|name| !is_listed(name)) {
        let known: Vec<&str> = images.iter().filter(|it| !it.is_cluster).map(|it| &*it.image_type).collect();
        let error = Error::invalid(format!("there is no OS image {}", quote(name)));
        return Err(error.with_help(format!("Verda has {}", known.join(", "))));
    }
    let mut offers = Vec::new();
    for it in types.iter().filter(|it| it.gpu.number_of_gpus == query.gpu_count) {
        if it.currency.as_ref().is_some_and(|currency| !currency.eq_ignore_ascii_case("usd")) {
            return Err(Error::new(ErrorKind::Unsupported, "the prices are not in US dollars, as was asked"));
        }
        let is_supported = |image: &&Image| it.supported_os.as_ref().is_none_or(|all| all.contains(&image.image_type));
        let Some((price, _)) = amount(&it.price_per_hour).zip(choose(images.iter().filter(is_supported), query)) else {
            continue;
        };
        for stock in stocks.iter().filter(|stock| stock.availabilities.contains(&it.instance_type)) {
            let id = format!("{}@{}", it.instance_type, stock.location_code);
            offers.push(Offer {
                gpu_memory_gb: it.gpu_memory.size_in_gigabytes / query.gpu_count.max(1),
                region: stock.location_code.clone(),
                stopped_price: f64::from(query.disk_gb) * PRICE_OF_A_GB_MONTH / HOURS_IN_A_MONTH,
                ..Offer::new(query, id, it.model.as_ref().unwrap_or(&it.instance_type), price)
            });
        }
    }
    Ok(offers)
}

/// Asks again just before a create, since an offer may be minutes old.
pub fn image_for(instance_type: &str, location: &str, query: &Query) -> Result<String> {
    let stocks: Vec<Stock> = get("/instance-availability?is_spot=false")?;
    if !stocks.iter().any(|it| it.location_code == location && it.availabilities.iter().any(|it| it == instance_type)) {
        return Err(Error::new(ErrorKind::NoCapacity, format!("{location} has no {instance_type} free")));
    }
    let images: Vec<Image> = get(&format!("/images?instance_type={}", encode(instance_type)))?;
    let unfit = || Error::new(ErrorKind::NoCapacity, format!("no fitting OS image runs on {instance_type}"));
    choose(images.iter(), query).map(|image| image.image_type.clone()).ok_or_else(unfit)
}
