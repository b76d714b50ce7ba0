//! The names of services and of their models.

use berth_ingress::services::MODELS_LABEL;
use berth_job::{Diagnostic, quote};

use crate::Result;

/// A name is shorter than any job's id, so a host name is never both.
const MAX_NAME_LENGTH: usize = 31;
const MAX_MODELS: usize = 32;
const MAX_MODEL_BYTES: usize = 200;

/// Checks that `name` can be the first label of a host.
pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_label = (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.bytes().all(is_allowed);
    let help = if !is_label || name.starts_with('-') || name.ends_with('-') {
        format!(
            "use 1 to {MAX_NAME_LENGTH} lower-case letters, digits and inner dashes, since it is part of a host name"
        )
    } else if name == MODELS_LABEL {
        "choose another, since that host serves all models".into()
    } else {
        return Ok(());
    };
    Err(Diagnostic::invalid(format!("{} cannot name a service", quote(name)), help))
}

pub(crate) fn check_models(models: &[String]) -> Result<()> {
    if models.len() > MAX_MODELS {
        return Err(Diagnostic::invalid(format!("a service may have {MAX_MODELS} models"), "give fewer"));
    }
    let is_wrong = |model: &&String| {
        !(1..=MAX_MODEL_BYTES).contains(&model.len()) || model.contains(char::is_control) || model.trim() != *model
    };
    models.iter().find(is_wrong).map_or(Ok(()), |model| {
        let help = format!("give the name that the server in the job knows it by, in 1 to {MAX_MODEL_BYTES} bytes");
        Err(Diagnostic::invalid(format!("{} cannot name a model", quote(model)), help))
    })
}

#[cfg(test)]
mod tests {
    use berth_job::JobId;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_name_is_one_label_in_lower_case_and_no_jobs_id(name in "[a-z0-9]{28,36}|[a-cA.*/é0-]{0,4}") {
            let is_plain = !name.contains(['A', '.', '*', '/', 'é']) && name.trim_matches('-') == name;
            prop_assert_eq!(check_name(&name).is_ok(), is_plain && !name.is_empty() && !JobId::is_valid(&name));
        }
    }
}
