//! The components inside the binary. `cargo xtask plugins` builds them.

macro_rules! bundled {
    ($($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("../../../plugins/dist/", $name, ".wasm")))),*]
    };
}

pub(crate) const BUNDLED: &[(&str, &[u8])] = bundled!["container", "volume"];
