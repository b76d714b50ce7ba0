//! Turns the options of `run` and `submit` into the terms and the inputs of one job, or of each job of a sweep.

use std::collections::BTreeSet;

use berth_client::secrets_in_environment;
use berth_job::document::Document;
use berth_job::inputs::{JobInputs, uses_variable};
use berth_job::{Diagnostic, JobTerms, labels, quote};
use serde_json::Value;

use crate::args::{Inputs, NewJob};
use crate::job_file::JobFile;

const MAX_SOURCE_CHARACTERS: usize = 120;
const MAX_SWEEP_JOBS: usize = 1000;

/// One job as it is to be submitted, but for its file.
#[derive(Clone)]
pub struct Order {
    pub terms: JobTerms,
    pub inputs: JobInputs,
}

/// Shortens a name to its end, which says the most and shows the file's format.
pub fn shortened(name: &str) -> String {
    name.chars().skip(name.chars().count().saturating_sub(MAX_SOURCE_CHARACTERS)).collect()
}

pub fn inputs_of(options: &Inputs) -> Result<JobInputs, Diagnostic> {
    // The error does not quote the option, since that holds the value.
    if options.secret.iter().any(|name| name.contains('=')) {
        return Err(Diagnostic::invalid(
            "a secret's value on the command line can be seen by other users, and stays in the shell's history",
            "give --secret only the name, and export the value or store it with `berth secret set NAME`",
        ));
    }
    options.secret.iter().try_for_each(|name| berth_job::secrets::check_name(name))?;
    let inputs = JobInputs {
        variables: options.var.iter().cloned().collect(),
        env: options.env.iter().cloned().collect(),
        secrets: secrets_in_environment(&options.secret),
    };
    inputs.check()?;
    Ok(inputs)
}

impl Order {
    pub fn new(options: &NewJob, file: &JobFile) -> Result<Self, Diagnostic> {
        let inputs = inputs_of(&options.inputs)?;
        options.name.as_deref().map_or(Ok(()), berth_job::check_name)?;
        let terms = JobTerms {
            source: shortened(&file.name),
            owner: options.owner.clone(),
            timeout: options.timeout.map(|span| span.0).filter(|timeout| !timeout.is_zero()),
            fail_fast: options.fail_fast,
            priority: 0,
            name: options.name.clone(),
            labels: labels::parse(&options.label)?,
            upload: None,
        };
        Ok(Self { terms, inputs })
    }

    /// A job for each combination of the values in `each`, called after them.
    /// A name that no op uses as a variable is set in the environment, or the jobs would all be the same.
    pub fn sweep(mut self, each: &[(String, Vec<String>)], file: &JobFile) -> Result<Vec<Self>, Diagnostic> {
        if each.is_empty() {
            return Ok(vec![self]);
        }
        if each.iter().map(|(_, values)| values.len()).fold(1, usize::saturating_mul) > MAX_SWEEP_JOBS {
            return Err(Diagnostic::invalid(format!("--each may make {MAX_SWEEP_JOBS} jobs"), "give fewer values"));
        }
        let mut names = BTreeSet::from_iter(self.inputs.variables.keys().chain(self.inputs.env.keys()));
        if let Some((name, _)) = each.iter().find(|(name, _)| !names.insert(name)) {
            return Err(Diagnostic::invalid(
                format!("{} is given twice", quote(name)),
                "give all its values to one --each",
            ));
        }
        for (name, values) in each {
            let mut seen = BTreeSet::new();
            if let Some(value) = values.iter().find(|value| !seen.insert(*value)) {
                let message = format!("--each has the value {} twice for {}", quote(value), quote(name));
                return Err(Diagnostic::invalid(
                    message,
                    "give it once; to repeat a job, add one such as --each run=1,2",
                ));
            }
        }
        // A file that cannot be read is refused with the first job.
        let document = file.bytes().ok().and_then(|bytes| Document::parse(&file.name, bytes).ok());
        let definition = document.map(|document| document.value).unwrap_or_default();
        self.terms.name = Some(self.terms.name_or_default(definition.pointer("/ops/0/id").and_then(Value::as_str)));
        let mut orders = vec![self];
        for (name, values) in each {
            let is_variable = uses_variable(&definition, name);
            let with = |order: &Self, value: &String| {
                let Self { mut terms, mut inputs } = order.clone();
                terms.name = terms.name.map(|base| format!("{base}-{value}"));
                if is_variable { &mut inputs.variables } else { &mut inputs.env }.insert(name.clone(), value.clone());
                Self { terms, inputs }
            };
            orders = orders.iter().flat_map(|order| values.iter().map(move |value| with(order, value))).collect();
        }
        orders.iter().try_for_each(|order| order.terms.check()).map(|()| orders)
    }
}
