//! `container/create-volume`: makes a volume that the job's other ops mount by name.

use berth_sdk::operation::{Job, Needs, Op, Operation};
use berth_sdk::{Field, Manifest, Result, Schema, Schemas};

struct Volume;

fn volume_name(args: Field<'_>) -> Option<String> {
    args.object(&["name"])?.require("name")?.text().map(String::from)
}

impl Operation for Volume {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("volume").operation("container/create-volume")
    }

    fn check(op: &Op, needs: &Needs) -> Result<()> {
        if let Some(name) = op.check_args(needs, volume_name)? {
            needs.volume("/name", &name);
        }
        Ok(())
    }

    fn run(op: &Op, job: &Job) -> Result<i32> {
        job.create_volume(&op.read_args(volume_name)?)?;
        Ok(0)
    }
}

impl Schemas for Volume {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("args.schema.json")))
    }
}

berth_sdk::operation_plugin!(Volume);
berth_sdk::schemas!(Volume);
