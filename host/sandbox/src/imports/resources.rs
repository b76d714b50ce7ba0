//! The handles of a resource plugin: `spec`, `findings`, `file` and `listing`.

use std::sync::Arc;

use berth_cache::{Archive, Content, Digest, DigestKind, Remote, RemoteFile};
use berth_fields::quote;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::berth::plugin::{http, resources as wit, types};
use crate::call::Call;
use crate::file_draft::FileDraft;
use crate::scope::SpecScope;

const MAX_NAME_BYTES: usize = 300;

type Handle = Resource<FileDraft>;

impl Call {
    fn spec_scope(&mut self) -> Result<&mut SpecScope> {
        self.spec.as_mut().ok_or_else(|| wasmtime::format_err!("this call is not about a resource"))
    }

    fn draft<'a>(&mut self, handle: &Handle, texts: impl IntoIterator<Item = &'a String>) -> Result<&mut FileDraft> {
        self.hold(texts)?;
        Ok(self.table.get_mut(handle)?)
    }

    /// Shares `text` with the page's last file if that has the same, since most files of a page repeat such texts.
    fn shared_text(&mut self, text: String, of: impl Fn(&Remote) -> &Option<Arc<str>>) -> Result<Arc<str>> {
        let last = self.spec_scope()?.page.files.last().map(|file| &file.content);
        if let Some(Content::Remote(last)) = last
            && let Some(equal) = of(last).clone().filter(|known| **known == text)
        {
            return Ok(equal);
        }
        self.hold([&text]).map(|()| text.into())
    }
}

impl wit::Host for Call {}

impl wit::HostSpec for Call {
    fn type_name(&mut self, _: Resource<wit::Spec>) -> Result<String> {
        Ok(self.spec_scope()?.input.type_name.clone())
    }

    fn fields(&mut self, _: Resource<wit::Spec>) -> Result<String> {
        Ok(self.spec_scope()?.input.fields.clone())
    }

    fn unresolved(&mut self, _: Resource<wit::Spec>) -> Result<Vec<String>> {
        Ok(self.spec_scope()?.input.unresolved.clone())
    }

    fn is_optional(&mut self, _: Resource<wit::Spec>) -> Result<bool> {
        Ok(self.spec_scope()?.is_optional)
    }

    fn drop(&mut self, _: Resource<wit::Spec>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostFindings for Call {
    fn problem(&mut self, _: Resource<wit::Findings>, problem: types::Problem) -> Result<()> {
        let problem = self.hold_problem(problem)?;
        self.spec_scope().map(|spec| spec.findings.problems.push(problem))
    }

    fn set_name(&mut self, _: Resource<wit::Findings>, mut name: String) -> Result<()> {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        self.spec_scope().map(|spec| spec.findings.name = Some(name))
    }

    fn set_default_target(&mut self, _: Resource<wit::Findings>, path: String) -> Result<()> {
        self.spec_scope().map(|spec| spec.findings.default_target = Some(path))
    }

    fn drop(&mut self, _: Resource<wit::Findings>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostFile for Call {
    fn remote(&mut self, path: String, http::Request { method, url, headers, body }: http::Request) -> Result<Handle> {
        self.held_bytes += body.len();
        self.hold([&path, &method, &url].into_iter().chain(headers.iter().flat_map(|(name, value)| [name, value])))?;
        Ok(self.table.push(FileDraft {
            path,
            remote: Remote { method, url, headers, body, ..Remote::default() },
            ..FileDraft::default()
        })?)
    }

    fn inline(&mut self, path: String, content: Vec<u8>) -> Result<Handle> {
        self.held_bytes += content.len();
        self.hold([&path])?;
        Ok(self.table.push(FileDraft { path, inline: Some(content), ..FileDraft::default() })?)
    }

    fn set_size(&mut self, file: Handle, bytes: u64) -> Result<()> {
        self.draft(&file, []).map(|file| file.remote.size = Some(bytes))
    }

    fn set_digest(&mut self, file: Handle, digest: wit::Digest) -> Result<()> {
        let file = self.draft(&file, [])?;
        file.remote.digest = match digest {
            wit::Digest::Sha256(hex) => Digest::new(DigestKind::Sha256, &hex),
            wit::Digest::GitBlob(hex) => {
                Digest::new(DigestKind::GitSha1, &hex).or(Digest::new(DigestKind::GitSha256, &hex))
            }
            wit::Digest::Other(_) => None,
        };
        file.fault =
            file.fault.or(file.remote.digest.is_none().then_some("a digest that is malformed or of an unknown kind"));
        Ok(())
    }

    fn set_etag(&mut self, file: Handle, etag: String) -> Result<()> {
        self.draft(&file, [&etag]).map(|file| file.remote.etag = Some(etag))
    }

    fn set_source(&mut self, file: Handle, source: String) -> Result<()> {
        let source = self.shared_text(source, |remote| &remote.source)?;
        self.draft(&file, []).map(|file| file.remote.source = Some(source))
    }

    fn set_context(&mut self, file: Handle, context: String) -> Result<()> {
        let context = self.shared_text(context, |remote| &remote.context)?;
        self.draft(&file, []).map(|file| file.remote.context = Some(context))
    }

    fn set_archive(&mut self, file: Handle, format: wit::Archive) -> Result<()> {
        let file = self.draft(&file, [])?;
        file.archive = match format {
            wit::Archive::Zip => Some(Archive::Zip),
            wit::Archive::Tar => Some(Archive::Tar),
            wit::Archive::TarGzip => Some(Archive::TarGzip),
            wit::Archive::TarZstd => Some(Archive::TarZstd),
            wit::Archive::Gzip => Some(Archive::Gzip),
            wit::Archive::Zstd => Some(Archive::Zstd),
            wit::Archive::Other(name) if name == "tar-xz" => Some(Archive::TarXz),
            wit::Archive::Other(name) if name == "tar-bzip2" => Some(Archive::TarBzip2),
            wit::Archive::Other(_) => None,
        };
        file.fault = file.fault.or(file.archive.is_none().then_some("an unknown kind of archive"));
        Ok(())
    }

    fn set_strip(&mut self, file: Handle, parts: u32) -> Result<()> {
        self.draft(&file, []).map(|file| file.strip = parts)
    }

    fn drop(&mut self, file: Handle) -> Result<()> {
        Ok(self.table.delete(file).map(drop)?)
    }
}

impl wit::HostListing for Call {
    fn add(&mut self, _: Resource<wit::Listing>, file: Handle) -> Result<()> {
        let FileDraft { path, inline, remote, archive, strip, fault } = self.table.delete(file)?;
        let is_one_file = matches!(archive, None | Some(Archive::Gzip | Archive::Zstd));
        let fault =
            fault.or((strip > 0 && is_one_file).then_some("folders to strip, though it is no zip or tar archive"));
        let spec = self.spec_scope()?;
        spec.fault = spec.fault.take().or(fault.map(|fault| format!("{} with {fault}", quote(&path))));
        let content = inline.map_or_else(|| Content::Remote(Arc::new(remote)), Content::Inline);
        spec.page.files.push(RemoteFile { path, content, archive, strip });
        Ok(())
    }

    fn mark_public(&mut self, _: Resource<wit::Listing>) -> Result<()> {
        self.spec_scope().map(|spec| spec.page.is_public = true)
    }

    fn mark_present(&mut self, _: Resource<wit::Listing>) -> Result<()> {
        self.spec_scope().map(|spec| spec.page.is_present = true)
    }

    fn drop(&mut self, _: Resource<wit::Listing>) -> Result<()> {
        Ok(())
    }
}
