//! The dashboard's files are embedded, and Cargo would not notice a new one.

fn main() {
    println!("cargo::rerun-if-changed=dashboard");
}
