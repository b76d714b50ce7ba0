//! The compiled plugins that most nodes start with. A debug build takes seconds to compile them, so that is done once
//! for each build of `berth`, and kept on the disk for every run of the tests.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{Node, job, repository};

const TEST_PLUGINS: [&str; 2] = ["listed", "unruly"];

fn copy_files(from: &Path, to: &Path) {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(to).unwrap();
    for file in fs::read_dir(from).unwrap().flatten() {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn component(name: &str) -> PathBuf {
    repository().join(format!("tests/plugins/dist/{name}.wasm"))
}

fn compile() -> PathBuf {
    // The engine tests run as root, and the others may not.
    let name = format!("compiled-for-{}", rustix::process::geteuid().as_raw());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let [stamp, lock] = ["stamp", "lock"].map(|extension| folder.with_extension(extension));
    let lock = File::create(lock).unwrap();
    lock.lock().unwrap();
    let inputs = TEST_PLUGINS.map(component).into_iter().chain([env!("CARGO_BIN_EXE_berth").into()]);
    let wanted = format!("{:?}", Vec::from_iter(inputs.map(|path| path.metadata().unwrap().modified().unwrap())));
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&wanted) {
        let sources = TEST_PLUGINS.map(|name| format!("plugins.{name}.source = {:?}\n", component(name)));
        let node = Node::cold().with(sources.concat());
        node.validate(&job([])).exits(0);
        fs::remove_dir_all(&folder).ok();
        copy_files(&node.home().join("compiled"), &folder);
        fs::write(stamp, wanted).unwrap();
    }
    folder
}

pub fn copy_to(folder: &Path) {
    static COMPILED: LazyLock<PathBuf> = LazyLock::new(compile);
    copy_files(&COMPILED, folder);
}
