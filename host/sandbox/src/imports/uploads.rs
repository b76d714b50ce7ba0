//! The handles of a publisher plugin: `spec`, `findings`, `upload`, `plan` and `part`.

use wasmtime::component::Resource;
use wasmtime::{Result, format_err};

use crate::bindings::berth::plugin::{types, uploads as wit};
use crate::call::Call;
use crate::scope::UploadScope;
use crate::upload::{Algorithm, Part, Upload};

const MAX_NAME_BYTES: usize = 300;

impl Call {
    fn upload_scope(&mut self) -> Result<&mut UploadScope> {
        self.upload.as_mut().ok_or_else(|| format_err!("this call is not about a destination"))
    }

    fn current_upload(&mut self) -> Result<&Upload> {
        self.upload_scope()?.upload.as_ref().ok_or_else(|| format_err!("this call is not about an upload"))
    }

    fn current_part(&mut self) -> Result<&Part> {
        self.upload_scope()?.part.as_ref().ok_or_else(|| format_err!("this call is not about a part"))
    }
}

impl wit::Host for Call {}

impl wit::HostSpec for Call {
    fn type_name(&mut self, _: Resource<wit::Spec>) -> Result<String> {
        Ok(self.upload_scope()?.input.type_name.clone())
    }

    fn fields(&mut self, _: Resource<wit::Spec>) -> Result<String> {
        Ok(self.upload_scope()?.input.fields.clone())
    }

    fn unresolved(&mut self, _: Resource<wit::Spec>) -> Result<Vec<String>> {
        Ok(self.upload_scope()?.input.unresolved.clone())
    }

    fn drop(&mut self, _: Resource<wit::Spec>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostFindings for Call {
    fn problem(&mut self, _: Resource<wit::Findings>, problem: types::Problem) -> Result<()> {
        let problem = self.hold_problem(problem)?;
        self.upload_scope().map(|scope| scope.findings.problems.push(problem))
    }

    fn set_name(&mut self, _: Resource<wit::Findings>, mut name: String) -> Result<()> {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        self.upload_scope().map(|scope| scope.findings.name = Some(name))
    }

    fn drop(&mut self, _: Resource<wit::Findings>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostUpload for Call {
    fn path(&mut self, _: Resource<wit::Upload>) -> Result<String> {
        Ok(self.current_upload()?.path.clone())
    }

    fn size(&mut self, _: Resource<wit::Upload>) -> Result<u64> {
        Ok(self.current_upload()?.size)
    }

    fn sha256(&mut self, _: Resource<wit::Upload>) -> Result<String> {
        Ok(hex::encode(self.current_upload()?.sha256))
    }

    fn state(&mut self, _: Resource<wit::Upload>) -> Result<Option<String>> {
        Ok(self.current_upload()?.plan.state.clone())
    }

    fn drop(&mut self, _: Resource<wit::Upload>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostPlan for Call {
    fn set_state(&mut self, _: Resource<wit::Plan>, state: String) -> Result<()> {
        self.upload_scope().map(|scope| scope.plan.state = Some(state))
    }

    fn set_part_size(&mut self, _: Resource<wit::Plan>, bytes: u64) -> Result<()> {
        self.upload_scope().map(|scope| scope.plan.part_size = Some(bytes))
    }

    fn set_checksum(&mut self, _: Resource<wit::Plan>, algorithm: wit::Algorithm) -> Result<()> {
        let scope = self.upload_scope()?;
        scope.plan.checksum = match algorithm {
            wit::Algorithm::Md5 => Some(Algorithm::Md5),
            wit::Algorithm::Sha256 => Some(Algorithm::Sha256),
            wit::Algorithm::Other(_) => None,
        };
        scope.has_unknown_checksum = scope.plan.checksum.is_none();
        Ok(())
    }

    fn drop(&mut self, _: Resource<wit::Plan>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostPart for Call {
    fn number(&mut self, _: Resource<wit::Part>) -> Result<u32> {
        Ok(self.current_part()?.number)
    }

    fn offset(&mut self, _: Resource<wit::Part>) -> Result<u64> {
        Ok(self.current_part()?.offset)
    }

    fn length(&mut self, _: Resource<wit::Part>) -> Result<u64> {
        Ok(self.current_part()?.length)
    }

    fn checksum(&mut self, _: Resource<wit::Part>) -> Result<Vec<u8>> {
        Ok(self.current_part()?.checksum.clone())
    }

    fn drop(&mut self, _: Resource<wit::Part>) -> Result<()> {
        Ok(())
    }
}
