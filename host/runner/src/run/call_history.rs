//! Packs the answers that one call gets over time into few and small rows, since a plugin may poll for weeks.
//!
//! A row's text is a list of changes, each an answer and the time from which it was given, counted from the row's first.

use berth_store::AnswerRow;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// A row takes no further change once it has this size, since each change writes all of it again.
const FULL_ROW_BYTES: usize = 1024;

pub(super) type Fingerprint = [u8; 32];

pub(super) fn fingerprint(value: &Value) -> Fingerprint {
    Sha256::digest(value.to_string()).into()
}

/// What one process knows of one call.
#[derive(Clone, Default)]
pub(super) struct CallHistory {
    /// How often the call has been answered.
    pub count: u64,
    /// The last row that this process has written.
    row: Option<LastRow>,
}

#[derive(Clone)]
struct LastRow {
    first: u64,
    last_answer: Fingerprint,
    /// Its text, while it has room for more.
    text: Option<String>,
}

/// How the store must change for one more answer.
pub(super) enum Change {
    Repeat {
        first: u64,
        last: u64,
    },
    /// The row is new, or has had `old_bytes` of text.
    Save {
        row: AnswerRow,
        old_bytes: Option<usize>,
    },
}

impl CallHistory {
    /// Whether this process has recorded an answer, and so is past all that an earlier one has.
    pub fn is_live(&self) -> bool {
        self.row.is_some()
    }

    pub fn add(&mut self, answer: &Value) -> Change {
        let number = self.count;
        self.count += 1;
        let last_answer = fingerprint(answer);
        let (first, earlier) = match &self.row {
            Some(row) if row.last_answer == last_answer => return Change::Repeat { first: row.first, last: number },
            Some(LastRow { first, text: Some(text), .. }) => (*first, Some(text.as_str())),
            _ => (number, None),
        };
        let change = json!([answer, number - first]);
        let text = match earlier.and_then(|list| list.strip_suffix(']')) {
            Some(open_list) => format!("{open_list},{change}]"),
            None => format!("[{change}]"),
        };
        let old_bytes = earlier.map(str::len);
        self.row = Some(LastRow { first, last_answer, text: (text.len() < FULL_ROW_BYTES).then(|| text.clone()) });
        Change::Save { row: AnswerRow { first, last: number, text }, old_bytes }
    }
}

/// The answer that a row has for the time `number`. `None` if the row is damaged.
pub(super) fn answer_in(row: &AnswerRow, number: u64) -> Option<Value> {
    let changes: Vec<(Value, u64)> = serde_json::from_str(&row.text).ok()?;
    changes.into_iter().rfind(|(_, from)| row.first + from <= number).map(|(answer, _)| answer)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn rows_of(answers: &[Value]) -> BTreeMap<u64, AnswerRow> {
        let mut history = CallHistory::default();
        let mut rows = BTreeMap::<u64, AnswerRow>::new();
        for answer in answers {
            match history.add(answer) {
                Change::Repeat { first, last } => rows.get_mut(&first).unwrap().last = last,
                Change::Save { row, .. } => drop(rows.insert(row.first, row)),
            }
        }
        rows
    }

    #[test]
    fn a_poll_whose_answer_always_changes_takes_a_few_bytes() {
        let rows = rows_of(&Vec::from_iter((0..10_000).map(|number| json!(number % 7))));
        let bytes: u64 = rows.values().map(|row| row.text.len() as u64 + berth_store::ANSWER_ROW_BYTES).sum();
        assert!(bytes < 90_000, "{bytes}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn each_answer_is_found_at_its_time(lengths in prop::collection::vec(prop::sample::select(vec![0, 0, 1, 300, 2000]), 0..60)) {
            let answers = Vec::from_iter(lengths.into_iter().map(|length| json!("]".repeat(length))));
            let rows = rows_of(&answers);
            for (number, answer) in (0..).zip(answers) {
                let (_, row) = rows.range(..=number).next_back().unwrap();
                prop_assert!(row.last >= number);
                prop_assert_eq!(answer_in(row, number), Some(answer));
            }
        }
    }
}
