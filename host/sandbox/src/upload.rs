//! A file on its way to a store, and a publisher's plan for it.

use serde::{Deserialize, Serialize};

const MAX_PARTS: u32 = 10_000;
const MAX_STATE_BYTES: usize = 4 << 10;

/// One version of one file.
#[derive(Debug, Clone)]
pub struct Upload {
    pub path: String,
    pub size: u64,
    pub sha256: [u8; 32],
    /// The default until the plugin has begun the upload.
    pub plan: UploadPlan,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Md5,
    Sha256,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct UploadPlan {
    /// The plugin's name for what the upload has on the store. With one, the upload must be finished or aborted.
    pub state: Option<String>,
    /// With none, the file is one part.
    pub part_size: Option<u64>,
    pub checksum: Option<Algorithm>,
}

/// The bytes that one request carries.
#[derive(Debug, Clone)]
pub struct Part {
    /// From 1.
    pub number: u32,
    pub offset: u64,
    pub length: u64,
    /// Empty until the host has computed it, and if the plan asks for none.
    pub checksum: Vec<u8>,
}

impl Upload {
    fn part_size(&self) -> u64 {
        self.plan.part_size.unwrap_or(self.size).max(1)
    }

    /// An empty file has one part.
    pub fn part_count(&self) -> u64 {
        self.size.div_ceil(self.part_size()).max(1)
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let size = self.size;
        let part_size = self.part_size();
        (0..self.part_count()).zip(1..=MAX_PARTS).map(move |(index, number)| {
            let offset = index * part_size;
            Part { number, offset, length: part_size.min(size - offset), checksum: Vec::new() }
        })
    }

    /// What is wrong with the plan, in words that follow "planned".
    pub(crate) fn plan_fault(&self) -> Option<String> {
        match &self.plan.state {
            _ if self.plan.part_size == Some(0) => Some("parts of 0 bytes".into()),
            _ if self.part_count() > MAX_PARTS.into() => Some(format!("more than {MAX_PARTS} parts")),
            None if self.part_count() > 1 => Some("several parts and no state".into()),
            Some(state) if state.len() > MAX_STATE_BYTES => Some(format!("a state of over {MAX_STATE_BYTES} bytes")),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upload(size: u64, part_size: Option<u64>, state: Option<&str>) -> Upload {
        let plan = UploadPlan { state: state.map(String::from), part_size, checksum: None };
        Upload { path: "file".into(), size, sha256: [0; 32], plan }
    }

    #[test]
    fn the_parts_cover_the_file_once() {
        let spans = |size, part_size| {
            Vec::from_iter(upload(size, part_size, None).parts().map(|part| (part.number, part.offset, part.length)))
        };
        assert_eq!(spans(0, None), [(1, 0, 0)]);
        assert_eq!(spans(0, Some(4)), [(1, 0, 0)]);
        assert_eq!(spans(9, None), [(1, 0, 9)]);
        assert_eq!(spans(8, Some(4)), [(1, 0, 4), (2, 4, 4)]);
        assert_eq!(spans(9, Some(4)), [(1, 0, 4), (2, 4, 4), (3, 8, 1)]);
        assert_eq!(spans(9, Some(u64::MAX)), [(1, 0, 9)]);
    }

    #[test]
    fn a_plan_that_cannot_be_followed_is_a_fault() {
        assert_eq!(upload(10_000, Some(1), Some("id")).plan_fault(), None);
        assert_eq!(upload(10_001, Some(1), Some("id")).plan_fault().unwrap(), "more than 10000 parts");
        assert_eq!(upload(1, Some(0), Some("id")).plan_fault().unwrap(), "parts of 0 bytes");
        assert_eq!(upload(2, Some(1), None).plan_fault().unwrap(), "several parts and no state");
        assert_eq!(upload(1, None, Some(&"x".repeat(4097))).plan_fault().unwrap(), "a state of over 4096 bytes");
    }
}
