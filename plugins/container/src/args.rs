//! The `args` of `container/run`, with the job's `global` merged in.

use berth_sdk::operation::{RegistryLogin, Restart};
use berth_sdk::{Field, Object, Value, json, quote};

use crate::expose::{self, Exposed};
use crate::mounts::Mounts;
use crate::process::Process;
use crate::size;

const KEYS: &[&str] = &[
    "image",
    "cmd",
    "entrypoint",
    "env",
    "work_dir",
    "gpu",
    "volumes",
    "expose",
    "private",
    "resources",
    "authentication",
    "restart_policy",
    "aliases",
    "required_vram",
    "output",
    "outputs",
    "folders",
    "trusted_execution_env",
    "shm_size",
    "cpus",
    "memory",
    "disk",
];
const MAX_GPUS: u32 = 1024;

pub struct Args {
    /// `None` while it is a literal.
    pub image: Option<String>,
    pub login: Option<RegistryLogin>,
    pub process: Process,
    pub gpus: Gpus,
    pub gpu_memory: Option<u64>,
    pub mounts: Mounts,
    pub outputs: Vec<Nested>,
    pub exposed: Vec<Exposed>,
    pub private: bool,
    pub resources: Vec<Nested>,
    pub restart: Restart,
    pub aliases: Vec<String>,
    pub trusted_execution: Option<String>,
    pub shared_memory: Option<u64>,
    pub millicpus: Option<u32>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gpus {
    None,
    All,
    Count(u32),
}

/// A spec that another plugin checks.
pub struct Nested {
    pub at: String,
    pub json: String,
}

impl Nested {
    pub fn read(field: &Field<'_>) -> Option<Self> {
        field.open_object()?;
        Some(Self { at: field.at().into(), json: field.value().to_string() })
    }
}

impl Args {
    /// `expanded` says that literals have been replaced, so values may have the looser shapes that results give.
    pub fn read(args: &Field<'_>, global: &Value, expanded: bool) -> Option<Self> {
        let args = args.object(KEYS)?;
        let gpus = gpus(&args, global);
        if let Some(memory) = args.get("required_vram").filter(|_| gpus == Gpus::None && !args.may_have("gpu")) {
            memory.warn("`required_vram` has no effect, since the op asks for no GPU", "add `gpu: true`");
        }
        Some(Self {
            image: image(&args, global),
            login: args.get("authentication").and_then(|field| login(&field)),
            process: Process::read(&args, global, expanded),
            gpus,
            gpu_memory: args.get("required_vram").and_then(|field| gpu_memory(&field)),
            mounts: Mounts::read(&args),
            outputs: outputs(&args),
            exposed: args.get("expose").map(|field| expose::read(&field)).unwrap_or_default(),
            private: args.flag("private"),
            resources: args.items("resources").iter().filter_map(Nested::read).collect(),
            restart: args.get("restart_policy").and_then(|field| restart(&field)).unwrap_or(Restart::Never),
            aliases: args.get("aliases").map(|field| aliases(&field)).unwrap_or_default(),
            trusted_execution: args.get("trusted_execution_env").and_then(|field| trusted_execution(&field, gpus)),
            shared_memory: args.get("shm_size").and_then(|field| size::read(&field)),
            millicpus: args.get("cpus").and_then(|field| millicpus(&field)),
            memory: args.get("memory").and_then(|field| size::read(&field)),
            disk: args.get("disk").and_then(|field| size::read(&field)),
        })
    }
}

fn image(args: &Object<'_>, global: &Value) -> Option<String> {
    match global.get("image").and_then(Value::as_str) {
        Some(image) if !args.may_have("image") => Some(image.into()),
        _ => args.require("image")?.text().map(String::from),
    }
}

fn login(authentication: &Field<'_>) -> Option<RegistryLogin> {
    let docker = authentication.object(&["docker"])?.get("docker")?;
    let docker = docker.object(&["username", "password", "email", "server"])?;
    // Registries have not used `email` for years; reading it still checks its type.
    let [username, password, server, _email] =
        ["username", "password", "server", "email"].map(|key| docker.text(key).unwrap_or_default().to_owned());
    let server = Some(server).filter(|server| !server.is_empty());
    (!username.is_empty() || !password.is_empty()).then_some(RegistryLogin { username, password, server })
}

fn gpus(args: &Object<'_>, global: &Value) -> Gpus {
    let own = args.get("gpu").and_then(|field| match field.value() {
        Value::Number(_) => field.whole(0..=MAX_GPUS).filter(|count| *count > 0).map(Gpus::Count),
        _ => field.boolean()?.then_some(Gpus::All),
    });
    // An op's `false` cannot switch off the job's `true`.
    own.unwrap_or(if global.get("gpu") == Some(&Value::Bool(true)) { Gpus::All } else { Gpus::None })
}

fn gpu_memory(field: &Field<'_>) -> Option<u64> {
    let gibibytes = field.number()?;
    if gibibytes < 0.0 {
        return field.fail("`required_vram` is negative", "give the GPU memory that the op needs, in GiB");
    }
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "not negative, and saturating is right"
    )]
    Some((gibibytes * 1024.0) as u64)
}

fn millicpus(field: &Field<'_>) -> Option<u32> {
    let help = "write a number without quotes or a unit, such as 2, or 0.5 for half a CPU";
    let cpus = field.value().as_f64().or_else(|| field.fail("this is not a number of CPUs", help))?;
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the host checks the range")]
    Some((cpus * 1000.0).round() as u32)
}

/// The entries of `outputs`, and Nosana's `output`, which is one with only a path.
fn outputs(args: &Object<'_>) -> Vec<Nested> {
    let of_nosana = args.get("output").and_then(|field| {
        let path = field.text().filter(|path| !path.is_empty())?;
        Some(Nested { at: field.at().into(), json: json!({"path": path}).to_string() })
    });
    let read = |field: &Field<'_>| match field.value().is_string() && field.text().is_some() {
        true => field.fail("an output is an object", "write it as `{path: PATH}`"),
        false => Nested::read(field),
    };
    args.items("outputs").iter().filter_map(read).chain(of_nosana).collect()
}

fn restart(field: &Field<'_>) -> Option<Restart> {
    if field.value().is_object() {
        let object = field.object(&["policy", "restart_tries"])?;
        let tries = object.get("restart_tries").and_then(|tries| tries.whole(0..=u32::MAX));
        object.require("policy")?.one_of(&["on-failure"])?;
        return Some(Restart::OnFailure(tries.filter(|tries| *tries > 0)));
    }
    Some(match field.one_of(&["no", "always", "unless-stopped", "on-failure"])? {
        "no" => Restart::Never,
        "on-failure" => Restart::OnFailure(None),
        _ => Restart::Always,
    })
}

fn aliases(field: &Field<'_>) -> Vec<String> {
    let mut aliases = Vec::new();
    for item in field.one_or_many() {
        for alias in item.text().unwrap_or_default().split(',').map(str::trim).filter(|alias| !alias.is_empty()) {
            if alias.len() > 253 || !alias.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b)) {
                item.error(format!("{} is not a DNS name", quote(alias)), "use letters, digits, `-`, `_` and `.`");
            }
            aliases.push(alias.into());
        }
    }
    aliases
}

fn trusted_execution(field: &Field<'_>, gpus: Gpus) -> Option<String> {
    let kind = field.one_of(&["SEV-SNP", "SEV-GUEST"])?;
    if gpus != Gpus::None {
        return field
            .fail("a trusted execution environment cannot use a GPU", "remove `gpu` or `trusted_execution_env`");
    }
    Some(kind.into())
}
