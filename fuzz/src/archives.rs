//! The unpacker, with each of its destinations. Nothing that it makes may lie, or lead, outside its folder.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use berth_cache::{
    Archive, Cache, CacheSettings, Content, FetchError, FetchRequest, FileSource, Keep, ListingPage, Owner, RemoteFile,
    Result, UnpackLimits,
};
use berth_job::event::Transfer;
use berth_job::units::Size;
use berth_net::{Request, Response};
use berth_store::{Home, Store};
use tokio::runtime::Runtime;

const FORMATS: [Archive; 6] =
    [Archive::Zip, Archive::Tar, Archive::TarGzip, Archive::TarZstd, Archive::Gzip, Archive::Zstd];

/// A resource of one inline archive.
struct Inline(Archive, Vec<u8>);

#[async_trait]
impl FileSource for Inline {
    fn plugin(&self) -> &str {
        "fuzz"
    }

    async fn page(&self, _: Option<&str>) -> Result<ListingPage> {
        let file =
            RemoteFile { path: "in".into(), content: Content::Inline(self.1.clone()), archive: Some(self.0), strip: 0 };
        Ok(ListingPage { files: vec![file], ..ListingPage::default() })
    }

    async fn authorize(&self, _: &str, _: Request) -> Result<Request> {
        unreachable!("an inline file takes no request")
    }

    async fn explain(&self, _: &str, _: &Response, _: Vec<u8>) -> FetchError {
        unreachable!("an inline file takes no request")
    }

    async fn send(&self, _: Request, _: Option<String>) -> Result<Response> {
        unreachable!("an inline file takes no request")
    }
}

#[async_trait]
impl Owner for Inline {
    fn job(&self) -> Option<&str> {
        None
    }

    fn report(&self, _: Transfer) {}

    async fn make_room(&self, _: u64, _: &Keep) {}
}

fn assert_contained(folder: &Path, root: &Path) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let path = entry.path();
        let kind = entry.file_type().unwrap();
        assert!(path.canonicalize().map_or(kind.is_symlink(), |it| it.starts_with(root)), "{path:?} leads outside");
        assert!(kind.is_dir() || kind.is_file() || kind.is_symlink());
        if kind.is_dir() {
            assert_contained(&path, root);
        }
    }
}

/// The first byte picks the format.
pub fn resource_archive(bytes: &[u8]) {
    static NODE: LazyLock<(tempfile::TempDir, Arc<Store>, Runtime)> = LazyLock::new(|| {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(&Home::new(folder.path().to_owned())).unwrap());
        (folder, store, Runtime::new().unwrap())
    });
    let Some((first, content)) = bytes.split_first() else { return };
    let Some(format) = FORMATS.get(usize::from(*first) % 8) else { return };
    let (home, store, runtime) = &*NODE;
    let scratch = tempfile::tempdir().unwrap();
    let settings = CacheSettings { folder: Some(scratch.path().into()), min_free: Size(0), ..CacheSettings::default() };
    let cache = Cache::new(&Home::new(home.path().to_owned()), store.clone(), settings);
    let source = Arc::new(Inline(*format, content.into()));
    let want =
        FetchRequest { key: "fuzz".into(), type_name: "fuzz".into(), name: "fuzz".into(), source: source.clone() };
    if let Ok(fetched) = runtime.block_on(cache.fetch(want, source)) {
        let root = cache.path_of(&fetched.tree).canonicalize().unwrap();
        assert_contained(&root, &root);
    }
    berth_cache::remove_tree(scratch.path()).unwrap();
}

pub fn task_archive(bytes: &[u8]) {
    let scratch = tempfile::tempdir().unwrap();
    let [archive, staging, to] = ["archive", "staging", "to"].map(|name| scratch.path().join(name));
    fs::write(&archive, bytes).unwrap();
    let limits = UnpackLimits { max_bytes: 1 << 20, max_entries: 20_000, too_large: FetchError::refused("too large") };
    if berth_cache::unpack_to_folder(&archive, &staging, &to, &limits).is_ok() {
        assert_contained(&to, &to.canonicalize().unwrap());
    }
    assert!(fs::read_dir(scratch.path()).unwrap().count() <= 2, "something was made beside the folder");
}
