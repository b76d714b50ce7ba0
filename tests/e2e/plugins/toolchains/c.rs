//! Plugins in C: the build, and the helpers that no template uses.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::Started;
use crate::support::{Ran, repository};

#[test]
#[ignore = "needs clang"]
fn only_the_authors_files_are_compiled_again_and_mistakes_are_found_by_the_build() {
    let plugin = Started::new("health", "c");
    let sdk_built = || plugin.0.path("my-plugin/build/sdk/wit.o").metadata().unwrap().modified().unwrap();
    plugin.build().exits(0);
    let first = sdk_built();
    fs::create_dir(plugin.0.path("my-plugin/src")).unwrap();
    plugin.write("src/-more.c", "const char *front_page(void) { return \"/\"; }");
    plugin.edit("plugin.c", "#include \"berth.h\"", "#include \"berth.h\"\nconst char *front_page(void);");
    plugin.edit("plugin.c", "\"GET\", \"/\"", "\"GET\", front_page()");
    plugin.builds_and_passes();
    assert_eq!(sdk_built(), first);

    plugin.write("src/-more.c", "const char *front_page(int part) { return \"/\" + part; }");
    plugin.build().exits(1).says("function signature mismatch: front_page");
    plugin.edit("plugin.c", "berth_text(berth_require(fields, \"contains\"))", "berth_arg(\"a\")");
    plugin.build().exits(1).says("plugin.c:").says("incompatible pointer types").says("clang failed");
    plugin.edit("sdk/c/text.h", "#pragma once", "#error the SDK has changed");
    plugin.build().exits(1).says("the SDK has changed");
}

#[test]
#[ignore = "needs clang"]
fn a_clang_without_its_library_is_not_blamed_on_the_plugin() {
    let Started(node) = Started::new("health", "c");
    fs::create_dir_all(node.path("sdk/bin")).unwrap();
    node.write("sdk/bin/clang", "#!/bin/sh\nexec clang -nostdinc \"$@\"\n");
    fs::set_permissions(node.path("sdk/bin/clang"), Permissions::from_mode(0o755)).unwrap();
    let ran = Ran::of(node.command(&["plugin", "build", "my-plugin"]).env("WASI_SDK_PATH", node.path("sdk")));
    ran.exits(2).says("this clang cannot build for WebAssembly").says("wasi-libc");
}

#[test]
#[ignore = "needs clang"]
fn the_helpers_report_each_problem_and_a_trap_has_its_cause() {
    let plugin = Started::new("health", "c");
    plugin.write("plugin.toml", "language = \"c\"\nkind = [\"health\", \"admission\"]\ncflags = [\"-Werror\"]");
    plugin.write("plugin.c", fs::read(repository().join("tests/c/helpers.c")).unwrap());
    plugin.build().exits(0);
    let cases = repository().join("tests/c/cases");
    plugin.berth(&["plugin", "test", cases.to_str().unwrap()]).exits(0).prints("6 passed");
    let crash =
        |how: &str| plugin.test_case(&format!("call = \"probe\"\ninput.mode = {how:?}\nexpect = {{}}")).exits(1);
    crash("assert").prints("plugin.c:").prints("the assertion `!must_fail` failed").prints("log | in mode assert");
    crash("recurse").prints("crashed: wasm trap: out of bounds memory access");
}
