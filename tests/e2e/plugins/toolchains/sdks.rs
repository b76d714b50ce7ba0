//! The Python and JavaScript SDKs. Each builds its version of the plugin in `tests/sdks`, and passes the same cases.

use std::fs;
use std::process::Command;

use crate::support::{Node, Ran, assert_has, repository};

/// A wrong value for the host: its name in the plugin, the call that makes it, and what each SDK says of it.
type Mistake = (&'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
const MISTAKES: [Mistake; 16] = [
    ("item", "run", "set_command: command[1] must be a str, not int", "setCommand: command[1] must be a string, not a number"),
    ("list", "run", "command must be a list, not str", "command must be an array, not a string"),
    ("constructor", "run", "image must be a str, not None", "image must be a string, not undefined"),
    ("negative", "run", "bytes must be an int from 0 to 18446744073709551615", "bytes must be a whole number from 0 to 18446744073709551615"),
    ("fraction", "run", "or None, not float", "or undefined, not 0.5"),
    ("field", "run", "ports.last must be an int from 0 to 65535", "ports.last must be a whole number from 0 to 65535"),
    ("flag", "run", "read_only must be True or False", "readOnly must be true or false"),
    ("variant", "run", "must be one of Restart_Never()", "must be an object whose tag is one of"),
    ("function", "run", "memo.set: value must be a str", "memo.set: value must be a string"),
    ("helper", "run", "File.inline: content must be bytes", "File.inline: content must be a Uint8Array"),
    ("surplus", "run", "add_alias: too many positional arguments", "addAlias takes (name), and was given 2"),
    ("error", "run", "the error.message must be a str", "the error.message must be a string"),
    ("handle", "run", "containers[0] must be an instance of Container", "containers[0] must be an instance of Container"),
    ("nothing", "run", "run: the result must be an int from -2147483648", "run: the result must be a whole number from -2147483648"),
    ("false", "resolve", "check: the result must be None, not False", "check: the result must be undefined, not false"),
    ("moved", "resolve", "file can no longer be used", "file can no longer be used"),
];

struct Everything {
    node: Node,
    source: String,
}

impl Everything {
    /// Starts a plugin, puts the test's source and cases in it, and builds it.
    fn build(language: &str, source_file: &str, project_file: &str) -> Self {
        let node = Node::cold();
        node.berth(&["plugin", "new", "everything", "--kind", "operation", "--lang", language]).exits(0);
        let folder = node.path("everything");
        let source = fs::read_to_string(repository().join("tests/sdks").join(language).join(source_file)).unwrap();
        fs::write(folder.join(source_file), &source).unwrap();
        let project = fs::read_to_string(folder.join(project_file)).unwrap();
        let project = project.replace("\"operation\"", r#"["operation", "resource", "admission"]"#);
        fs::write(folder.join(project_file), project.replace("operation-plugin", "combined-plugin")).unwrap();
        fs::remove_dir_all(folder.join("cases")).unwrap();
        fs::create_dir(folder.join("cases")).unwrap();
        for case in fs::read_dir(repository().join("tests/sdks/cases")).unwrap().flatten() {
            fs::copy(case.path(), folder.join("cases").join(case.file_name())).unwrap();
        }
        let plugin = Self { node, source };
        plugin.berth(&["plugin", "build"]).exits(0);
        plugin
    }

    /// With the caller's environment, which says where the tools are.
    fn run(&self, program: &str, args: &[&str]) -> Ran {
        let mut command = Command::new(program);
        Ran::of(command.args(args).current_dir(self.node.path("everything")).env("BERTH_HOME", self.node.home()))
    }

    fn berth(&self, args: &[&str]) -> Ran {
        self.run(env!("CARGO_BIN_EXE_berth"), args)
    }

    fn line_of(&self, mistake: &str) -> usize {
        1 + self.source.lines().position(|line| line.ends_with(&format!("mistake: {mistake}"))).unwrap()
    }

    /// Adds a case for each mistake, which expects a crash with its message and its place, and runs all cases.
    fn passes(&self, message: fn(Mistake) -> &'static str, place: fn(usize) -> String) {
        for mistake @ (name, call, ..) in MISTAKES {
            let expected = [message(mistake), &place(self.line_of(name))].join("{{any}}");
            let case = format!(
                "call = '{call}'\ninput.mistake = '{name}'\nexpect.error.kind = 'crash'\n\
                 expect.error.message = '{{{{any}}}}TypeError: {{{{any}}}}{expected}{{{{any}}}}'\n"
            );
            self.node.write(&format!("everything/cases/mistake-{name}.toml"), case);
        }
        self.berth(&["plugin", "test"]).exits(0).prints("ok    cases/mistake-nothing.toml");

        self.berth(&["plugin", "add", "--yes", "plugin.wasm"]).exits(0);
        self.berth(&["plugin", "docs", "everything"]).exits(0).prints("What to ask first").prints("The lowest price");
        self.node.write("everything/job.yaml", "ops: [{ id: a, type: everything, args: { mistake: item } }]");
        let refused = self.berth(&["validate", "job.yaml"]);
        assert_has(&refused.stderr, message(MISTAKES[0]));
        assert_has(&refused.stderr, &place(self.line_of("item")));
    }
}

#[test]
#[ignore = "needs componentize-py"]
fn the_python_sdk_reads_fields_and_names_the_line_of_a_wrong_type() {
    let plugin = Everything::build("python", "plugin.py", "pyproject.toml");
    plugin.passes(|(_, _, message, _)| message, |line| format!("File \"plugin.py\", line {line}, in "));
    plugin.run("mypy", &["plugin.py", "sdk/python/berth_sdk/entry.py"]).exits(0);
}

#[test]
#[ignore = "needs jco"]
fn the_javascript_sdk_reads_fields_and_names_the_line_of_a_wrong_type_in_typescript() {
    let plugin = Everything::build("ts", "plugin.ts", "package.json");
    plugin.passes(|(.., message)| message, |line| format!("@plugin.ts:{line}"));
    // The SDK's own types are checked too, which a plugin's author has no need of.
    let config = r#"{"extends": "./tsconfig.json", "compilerOptions": {"checkJs": true}, "files": ["sdk/js/boundary.js", "sdk/js/exports.js"]}"#;
    plugin.node.write("everything/sdk.json", config);
    plugin.run("npm", &["run", "check"]).exits(0);
    plugin.run("tsc", &["-p", "sdk.json"]).exits(0);
}
