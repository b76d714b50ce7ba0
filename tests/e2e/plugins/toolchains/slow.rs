//! What takes another build in Python or JavaScript, of half a minute each. `cargo xtask soak languages` runs these.

use std::fs;

use super::Started;

impl Started {
    /// Makes the publisher a health check too, whose probe always passes, and tries both kinds.
    fn works_as_health_check_too(&self, source: &str, code: &str) -> &Self {
        self.write(source, fs::read_to_string(self.0.path("my-plugin").join(source)).unwrap() + code);
        self.write("cases/probes.toml", "call = \"probe\"\nexpect = { healthy = true }");
        self.edit("cases/refuses-a-url-with-a-password.toml", "input =", "kind = \"publisher\"\ninput =");
        self.builds_and_passes().berth(&["plugin", "add", "--yes", "plugin.wasm"]).exits(0);
        self.berth(&["validate", "job.yaml"]).exits(0);
        self
    }
}

#[test]
#[ignore = "needs componentize-py"]
fn a_python_plugin_shows_its_traceback_and_refuses_native_code() {
    let health = Started::new("health", "python");
    let check = "        read(spec, findings)\n";
    health.edit("plugin.py", check, "        if read(spec, findings) == \"crash\":\n            int(\"many\")\n");
    health.builds_and_passes().run("mypy", &["plugin.py"]).exits(0);
    health.crash().prints("crashed: ValueError: invalid literal").prints("File \"plugin.py\", line 21, in check");
    health.edit("pyproject.toml", "dependencies = []", "dependencies = [\"numpy\"]");
    health.build().exits(1).says("needs a wheel in pure Python");
}

#[test]
#[ignore = "needs jco"]
fn a_javascript_plugin_shows_its_stack() {
    let health = Started::new("health", "js");
    health.edit(
        "plugin.js",
        "    read(spec, findings);",
        "    if (read(spec, findings) === \"crash\") JSON.parse(\"{\");",
    );
    health.builds_and_passes().run("npm", &["run", "check"]).exits(0);
    health.crash().prints("crashed: SyntaxError").prints("check@plugin.js");
}

#[test]
#[ignore = "needs componentize-py"]
fn the_python_publisher_works_beside_a_second_kind() {
    let plugin = Started::new("publisher", "python");
    plugin.edit("pyproject.toml", "\"publisher\"", "[\"publisher\", \"health\"]");
    plugin.edit("plugin.py", "    publishers=", "    health_checks=[\"always\"],\n    publishers=");
    plugin.edit("plugin.py", "import Fields, http", "import Fields, health, http");
    let code = "
class Health(health.HealthPlugin):
    def check(self, spec: health.Spec, findings: health.Findings) -> None: ...
    def probe(self, spec: health.Spec, port: health.Port) -> None: ...
";
    plugin.works_as_health_check_too("plugin.py", code).run("mypy", &["plugin.py"]).exits(0);
}

#[test]
#[ignore = "needs jco"]
fn the_javascript_publisher_works_beside_a_second_kind() {
    let plugin = Started::new("publisher", "js");
    plugin.edit("package.json", "\"publisher\"", "[\"publisher\", \"health\"]");
    plugin.edit("package.json", "publisher-plugin", "combined-plugin");
    plugin.edit("plugin.js", "  publishers:", "  healthChecks: [\"always\"],\n  publishers:");
    let code = "export const health = exported({ check() {}, probe() {} });";
    plugin.works_as_health_check_too("plugin.js", code).run("npm", &["run", "check"]).exits(0);
}
