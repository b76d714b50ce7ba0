//! The admission rule `plugin-name`: allows only the images of a list.

use berth_sdk::admission::{Admission, Decision, Job};
use berth_sdk::{Manifest, Result};

const IMAGES: [&str; 2] = ["alpine", "busybox"];

struct Plugin;

impl Admission for Plugin {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("plugin-name").admission("plugin-name")
    }

    fn admit(job: &Job) -> Result<Decision> {
        Ok(match job.images.iter().find(|image| !IMAGES.contains(&image.as_str())) {
            // The job's owner reads the reason, so it says what to change.
            Some(image) => Decision::Refuse(format!("{image} is not allowed here: use alpine or busybox")),
            None => Decision::Allow,
        })
    }
}

berth_sdk::admission_plugin!(Plugin);
