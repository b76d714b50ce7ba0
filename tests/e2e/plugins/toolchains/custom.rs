//! A language that Berth does not know: `--lang none` and `berth plugin wit`.

use std::fs;

use super::Started;
use crate::plugins::component;
use crate::support::{Node, Ran, assert_has, repository};

const PROBE: &str = "call = \"probe\"\ninput.a = 1\nexpect = { healthy = true }";

impl Started {
    fn build_with(&self, command: &str, output: &str) -> Ran {
        let table = format!("[build]\ncommand = {command:?}\noutput = {output:?}\n");
        self.write("plugin.toml", format!("language = \"none\"\nkind = \"health\"\n{table}"));
        self.build()
    }
}

#[test]
fn the_wit_is_written_and_renewed_but_never_into_another_package() {
    let node = Node::cold();
    let is_todays = || {
        let mut files = fs::read_dir(repository().join("wit")).unwrap().flatten();
        files.all(|file| fs::read(node.path("a/wit").join(file.file_name())).ok() == fs::read(file.path()).ok())
    };
    node.berth(&["plugin", "wit", "a/wit"]).exits(0).prints("files to a/wit");
    assert!(is_todays());
    node.write("a/wit/host.wit", "older");
    node.berth(&["plugin", "wit", "a/wit"]).exits(0);
    assert!(is_todays());

    node.write("a/plugin.wit", "package my:own;");
    node.berth(&["plugin", "wit", "a"]).exits(2).says("not Berth's").says("a/deps/berth");
    assert_eq!(fs::read_to_string(node.path("a/plugin.wit")).unwrap(), "package my:own;");
}

#[test]
fn a_build_command_gets_its_world_and_may_write_a_component() {
    let plugin = Started::new("health", "none");
    // A project of npm's is not taken for a plugin in JavaScript.
    plugin.write("package.json", "{}");
    plugin.build().exits(2).says("plugin.toml has no build command");
    plugin.build_with("exit 3", "a.wasm").exits(1).says("the build command failed (exit status: 3)");
    plugin.build_with("true", "a.wasm").exits(1).says("cannot use the build's output a.wasm");
    plugin.build_with("echo text > a.wasm", "a.wasm").exits(1).says("it is not WebAssembly");
    plugin.build_with("true", "./plugin.wasm").exits(2).says("which Berth writes");

    let copy = format!("echo for $BERTH_WORLD; cp '{}' out/a.wasm", component("tcp"));
    plugin.build_with(&copy, "out/a.wasm").exits(0).says("for health-plugin").prints("built plugin `tcp`");
    plugin.edit("plugin.toml", "[build]", "[build]\nschemas = true");
    plugin.build().exits(0).says("for combined-plugin");
    let world = fs::read_to_string(plugin.0.path("my-plugin/wit/combined-plugin.wit")).unwrap();
    assert_has(&world, "include health-plugin;\n    include with-schemas;");
}

#[test]
#[ignore = "needs clang"]
fn a_core_module_without_bindings_becomes_a_plugin_and_its_mistakes_are_named() {
    let plugin = Started::new("health", "none");
    plugin.write("by_hand.c", fs::read(repository().join("tests/c/by_hand.c")).unwrap());
    let build = |flags: &str| {
        let command = format!("clang --target=wasm32-wasi -mexec-model=reactor {flags} by_hand.c -o build/a.wasm");
        plugin.build_with(&command, "build/a.wasm")
    };
    build("-Wall -Wextra -Werror").exits(0);
    plugin.test_case(PROBE).exits(0);
    build("-DNO_REALLOC").exits(1).says("does not export a function named `cabi_realloc`");
    build("-DNO_PROBE").exits(1).says("`berth:plugin/health@0.1.0` function `probe`");
    build("-DKEEP_BORROW").exits(0);
    plugin.test_case(PROBE).exits(1).prints("borrow handles still remain").prints("probing with {\"a\":1}");
}
