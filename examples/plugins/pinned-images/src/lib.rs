//! The admission rule `pinned-images`: allows a job only if each of its images is named by its digest.

use berth_sdk::admission::{Admission, Decision, Job};
use berth_sdk::{Manifest, Result, quote};

struct PinnedImages;

fn is_pinned(image: &str) -> bool {
    let digest = image.rsplit_once("@sha256:").map(|(_, digest)| digest);
    digest.is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl Admission for PinnedImages {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("pinned-images").admission("pinned-images")
    }

    fn admit(job: &Job) -> Result<Decision> {
        Ok(match job.images.iter().find(|image| !is_pinned(image)) {
            Some(image) => {
                Decision::Refuse(format!("the image {} is not pinned: write IMAGE@sha256:DIGEST", quote(image)))
            }
            None => Decision::Allow,
        })
    }
}

berth_sdk::admission_plugin!(PinnedImages);
