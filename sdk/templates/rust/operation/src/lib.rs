//! The op `plugin-name`: greets someone from a container.

use berth_sdk::operation::{ContainerSpec, Job, Needs, Op, Operation};
use berth_sdk::{Field, Manifest, Result};

const IMAGE: &str = "busybox";

struct Plugin;

/// Each reader reports what is wrong with its value, and gives `None`.
fn read(args: Field<'_>) -> Option<String> {
    let field = args.object(&["name"])?.require("name")?;
    match field.text()? {
        name if name.contains(char::is_control) => field.fail("the name has a control character", "remove it"),
        name => Some(name.into()),
    }
}

impl Operation for Plugin {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("plugin-name").operation("plugin-name")
    }

    fn check(op: &Op, needs: &Needs) -> Result<()> {
        op.check_args(needs, read)?;
        needs.image("", IMAGE, None);
        Ok(())
    }

    fn run(op: &Op, job: &Job) -> Result<i32> {
        let name = op.read_args(read)?;
        let spec = ContainerSpec::new(IMAGE);
        spec.set_command(&["echo".into(), format!("hello, {name}")]);
        job.start("main", &spec)?.wait()
    }
}

berth_sdk::operation_plugin!(Plugin);
