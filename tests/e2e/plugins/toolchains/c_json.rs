//! The C SDK's reader of JSON against serde_json, on spoilt documents and under the sanitizers.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Dice, Ran, fed, repository};

const ROUNDS: usize = 20_000;
const SOUND: [&str; 4] = [
    r#"{"a": [1, -0.5e+3, 0, 1E2, true, false, null], "": {"b\u0000c": "\"\\\/\b\f\n\r\t"}, "a": {}}"#,
    r#" [ "é€😀", "\u00e9\u20AC\ud83d\ude00", [], [[{}]] ] "#,
    "-12.75e-2",
    r#""\udbff\udfff""#,
];
const SPOILERS: &[u8] = b"{}[],:\"\\/ \t\n\x00\x1f\x7f0189+-.eEudDcCtn\x80\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff";

fn spoilt(dice: &mut Dice) -> Vec<u8> {
    let mut bytes = SOUND[dice.below(SOUND.len())].as_bytes().to_vec();
    for _ in 0..dice.below(3) {
        let at = dice.below(bytes.len() + 1);
        let spoiler = SPOILERS[dice.below(SPOILERS.len())];
        match dice.below(8) {
            0 => bytes.truncate(at),
            1..=2 if at < bytes.len() => drop(bytes.remove(at)),
            3..=5 if at < bytes.len() => bytes[at] = spoiler,
            _ => bytes.insert(at, spoiler),
        }
    }
    bytes
}

/// The two readers may round a number's last digit differently.
fn rounded(value: Value) -> Value {
    match value {
        Value::Number(number) => Value::from_iter([("number", format!("{:.9e}", number.as_f64().unwrap()))]),
        Value::Array(items) => items.into_iter().map(rounded).collect(),
        Value::Object(members) => members.into_iter().map(|(key, value)| (key, rounded(value))).collect(),
        other => other,
    }
}

#[test]
#[ignore = "needs a C compiler with the sanitizers"]
fn it_accepts_and_reads_what_serde_does() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("echo");
    let mut compile = Command::new("cc");
    compile.args(["-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]);
    compile.args(["-Isdk/c", "sdk/c/json.c", "sdk/c/text.c", "tests/c/json_echo.c", "-o"]).arg(&program);
    Ran::of(compile.current_dir(repository())).exits(0);
    let echo = |documents: &[Vec<u8>]| {
        let framed = documents.iter().flat_map(|it| [format!("{}:", it.len()).into_bytes(), it.clone()].concat());
        let mut command = Command::new(&program);
        command.env("ASAN_OPTIONS", "detect_leaks=0").stdout(Stdio::piped()).stderr(Stdio::piped());
        let printed = fed(&mut command, Vec::from_iter(framed)).exits(0).stdout;
        Vec::from_iter(printed.lines().map(String::from))
    };

    let mut dice = Dice::seeded();
    let documents = Vec::from_iter((0..ROUNDS).map(|_| spoilt(&mut dice)));
    let answers = echo(&documents);
    assert_eq!(answers.len(), ROUNDS);
    for (document, answer) in documents.iter().zip(answers) {
        let read = (answer != "refused").then(|| rounded(serde_json::from_str(&answer).unwrap()));
        assert_eq!(read, serde_json::from_slice(document).ok().map(rounded), "{}", document.escape_ascii());
    }

    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let answers = echo(&[128, 129, 1_000_000].map(|depth| nested(depth).into_bytes()));
    assert_eq!(answers, [&nested(128), "refused", "refused"]);
}
