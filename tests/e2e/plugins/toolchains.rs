//! `berth plugin new`, `build` and `wit`. `cargo xtask` follows the tutorials too, and builds the templates for `used`.

mod c;
mod c_json;
mod custom;
mod sdks;
mod slow;
mod used;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Node, Ran};

/// A plugin outside the repository.
struct Started(Node);

impl Started {
    fn new(kind: &str, language: &str) -> Self {
        let node = Node::cold();
        node.berth(&["plugin", "new", "my-plugin", "--kind", kind, "--lang", language]).exits(0);
        Self(node)
    }

    /// With the caller's environment, which says where the tools and their packages are.
    fn run(&self, program: &str, args: &[&str]) -> Ran {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.0.path("my-plugin")).env("BERTH_HOME", self.0.home());
        Ran::of(command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("toolchains")))
    }

    fn berth(&self, args: &[&str]) -> Ran {
        self.run(env!("CARGO_BIN_EXE_berth"), args)
    }

    fn edit(&self, file: &str, from: &str, to: &str) {
        let path = self.0.path("my-plugin").join(file);
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(from));
        fs::write(path, text.replace(from, to)).unwrap();
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        self.0.write(&format!("my-plugin/{file}"), content);
    }

    fn build(&self) -> Ran {
        self.berth(&["plugin", "build"])
    }

    fn builds_and_passes(&self) -> &Self {
        self.build().exits(0).prints("built plugin `my-plugin` 0.1.0: plugin.wasm");
        self.berth(&["plugin", "test"]).exits(0).prints("ok    cases/");
        self
    }

    /// Runs one case, which is not kept among the others.
    fn test_case(&self, case: &str) -> Ran {
        self.write("case.toml", case);
        self.berth(&["plugin", "test", "case.toml"])
    }

    /// The plugin has been made to crash on this input.
    fn crash(&self) -> Ran {
        self.test_case("call = \"check\"\ninput.contains = \"crash\"\nexpect = {}").exits(1)
    }
}

#[test]
fn a_missing_tool_is_named_with_the_way_to_get_it() {
    for (language, tool, way) in [
        ("rust", "rustc", "rustup target add wasm32-wasip2"),
        ("python", "componentize-py", "pip install componentize-py"),
        ("js", "jco", "npm install"),
        ("c", "clang", "apt install clang lld wasi-libc"),
    ] {
        let Started(node) = Started::new("health", language);
        let ran = Ran::of(node.command(&["plugin", "build", "my-plugin"]).env("PATH", node.path("absent")));
        ran.exits(2).says(&format!("{tool} is not installed")).says(way);
        Ran::of(node.command(&["plugin", "test"]).current_dir(node.path("my-plugin")))
            .exits(2)
            .says("berth plugin build");
    }
}

#[test]
fn a_new_plugin_overwrites_nothing() {
    let Started(node) = Started::new("health", "js");
    let new = |name| node.berth(&["plugin", "new", name, "--kind", "health", "--lang", "rust"]).exits(2);
    new("my-plugin").says("is there already");
    new("../up").says("cannot name a plugin");
    node.berth(&["plugin", "build"]).exits(2).says("berth plugin new");
}

#[test]
#[ignore = "needs Rust with a WebAssembly target"]
fn a_rust_plugin_that_loses_events_fails_and_a_failed_build_keeps_the_last_component() {
    let notifier = Started::new("notifier", "rust");
    notifier.edit("src/lib.rs", ".send()?.ok().map(drop)", ".send().map(drop)");
    notifier.build().exits(0);
    notifier.berth(&["plugin", "test"]).exits(1).prints("or the event is lost");
    notifier.edit("src/lib.rs", "spec.check_fields", "spec.misspelt");
    notifier.build().exits(1).says("misspelt").says("cargo failed");
    notifier.berth(&["plugin", "test", "cases/posts-an-event.toml"]).exits(0).says("is newer than plugin.wasm");
}
