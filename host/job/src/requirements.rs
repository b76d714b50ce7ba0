//! What a job's `meta` asks of its GPUs, as Nosana's templates write it.

use std::fmt;

use berth_fields::Field;
use serde::{Serialize, Serializer};
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

impl CudaVersion {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('.').map(str::parse);
        Some(Self { major: parts.next()?.ok()?, minor: parts.next().unwrap_or(Ok(0)).ok()? })
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl Serialize for CudaVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for CudaVersion {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let read = || {
            let (major, minor) = text.split_once('.')?;
            Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
        };
        read().ok_or_else(|| serde::de::Error::custom("expected a version such as 12.4"))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Requirements {
    /// The memory, in MiB, of all the job's GPUs together.
    pub mebibytes: u64,
    pub least_cuda: Option<CudaVersion>,
}

impl Requirements {
    /// Reads the requirements in `meta`. That is free-form, so what cannot be understood is only a warning.
    pub(crate) fn read(meta: &Field<'_>) -> Option<Self> {
        let meta = meta.open_object()?;
        let mut all = Self::default();
        let tables = ["system_requirements", "system_resources"].into_iter().filter_map(|key| meta.get(key));
        for table in tables.filter(|table| table.value().is_object()).filter_map(|table| table.open_object()) {
            for (key, unit) in [("vram_total_mb", 1.0), ("required_vram", 1024.0)] {
                let asked = table.get(key).and_then(|field| mebibytes(&field, unit));
                all.mebibytes = all.mebibytes.max(asked.unwrap_or(0));
            }
            let versions = table.get("required_cuda").map(|field| field.one_or_many()).unwrap_or_default();
            all.least_cuda = all.least_cuda.max(versions.iter().filter_map(cuda_version).min());
        }
        Some(all)
    }
}

fn bare_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn mebibytes(field: &Field<'_>, unit: f64) -> Option<u64> {
    let number = bare_text(field.value()).trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    if number.is_none() {
        field.warn("this is not an amount of memory, so it is ignored", "write a number with no unit");
    }
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "not negative, and saturating is right"
    )]
    number.map(|number| (number * unit) as u64)
}

fn cuda_version(field: &Field<'_>) -> Option<CudaVersion> {
    let version = CudaVersion::parse(&bare_text(field.value()));
    if version.is_none() {
        field.warn("this is not a CUDA version, so it is ignored", "write one such as \"12.8\"");
    }
    version
}

#[cfg(test)]
mod tests {
    use berth_fields::Reader;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_lowest_version_and_the_largest_memory_count() {
        let asked = json!({"required_cuda": ["12.10", 12.9, "new"], "vram_total_mb": 9000, "required_vram": "8"});
        let reader = Reader::default();
        let meta = json!({"system_requirements": asked, "system_resources": 3});
        let expected = Requirements { mebibytes: 9000, least_cuda: Some(CudaVersion { major: 12, minor: 9 }) };
        assert_eq!(Requirements::read(&reader.root(&meta)), Some(expected));
        let problems: Vec<_> = reader.take_problems().into_iter().map(|it| (it.is_error(), it.at)).collect();
        assert_eq!(problems, [(false, "/system_requirements/required_cuda/2".to_owned())]);
    }
}
