//! Creates a container: chooses what runs before its command, and checks that the engine made what was asked.

use std::path::Path;

use berth_job::Diagnostic;
use berth_job::container::ContainerSpec;
use bollard::query_parameters::CreateContainerOptions;
use http::Method;

use crate::connect::text;
use crate::gate::protocol::DEFAULT_PATH;
use crate::image::ImageConfig;
use crate::launch::Startup;
use crate::{Engine, EngineError, Kind, Launch, Result};

/// Programs that do an init's work. Several of them refuse to run as anything but the first process.
const INITS: [&str; 10] = [
    "catatonit",
    "docker-init",
    "dumb-init",
    "init",
    "my_init",
    "runit",
    "s6-svscan",
    "systemd",
    "tini",
    "tini-static",
];
/// The inits to try on Podman. The empty path is its own, a package that is often left out. The others are where Debian
/// puts its equivalents.
const PODMAN_INITS: [&str; 3] = ["", "/usr/bin/catatonit", "/usr/bin/tini-static"];
const MAX_PATH_FOLDERS: usize = 64;

/// The program and its arguments, as an engine merges a spec with its image.
fn command_line(spec: &ContainerSpec, image: &ImageConfig) -> Vec<String> {
    let replaces_entrypoint = spec.entrypoint.as_ref().is_some_and(|words| !words.is_empty());
    let entrypoint = spec.entrypoint.as_ref().or(image.entrypoint.as_ref()).filter(|words| **words != [""]);
    let inherited = image.cmd.as_ref().filter(|_| !replaces_entrypoint);
    let command = spec.command.as_ref().filter(|words| !words.is_empty()).or(inherited);
    entrypoint.into_iter().chain(command).flatten().cloned().collect()
}

fn brings_init(command_line: &[String]) -> bool {
    let program = match command_line {
        [_shell, flag, script, ..] if flag == "-c" => script.split_whitespace().find(|word| *word != "exec"),
        other => other.first().map(String::as_str),
    };
    program.and_then(|path| path.rsplit('/').next()).is_some_and(|name| INITS.contains(&name))
}

fn search_path<'a>(spec: &'a ContainerSpec, image: &'a ImageConfig) -> &'a str {
    let of_image = || image.env.iter().flatten().find_map(|variable| variable.strip_prefix("PATH="));
    spec.env.get("PATH").map(String::as_str).or_else(of_image).unwrap_or(DEFAULT_PATH)
}

/// The paths at which the engine looks for `program`.
fn places_of(program: &str, spec: &ContainerSpec, image: &ImageConfig) -> Vec<String> {
    let work_dir = spec.work_dir.as_deref().or(image.working_dir.as_deref()).unwrap_or_default();
    let place = |folder: &str| Path::new("/").join(work_dir).join(folder).join(program).to_string_lossy().into_owned();
    if program.contains('/') {
        return vec![place("")];
    }
    search_path(spec, image).split(':').take(MAX_PATH_FOLDERS).map(place).collect()
}

impl Engine {
    /// Creates a container, and returns its id. If this fails the container may exist all the same, under its name.
    pub async fn create_container(&self, launch: &Launch<'_>) -> Result<String> {
        let image = self.image_config(launch.image_id).await?;
        let command_line = command_line(launch.spec, &image);
        let has_init = launch.policy.init && !brings_init(&command_line);
        // On Podman the gate does not wait, so it is of use only as the init.
        let has_use_for_gate = launch.wants_gate && (self.kind == Kind::Docker || has_init);
        let is_gated = has_use_for_gate && !command_line.is_empty() && self.can_run_gate().await?;
        let mut startup = Startup {
            has_init,
            gated: is_gated.then_some(&command_line),
            stop_signal: image.stop_signal.as_deref().unwrap_or_default(),
        };
        // An engine shows an image's files only through a container. Nearly all images have their program, so the real
        // container is made first and looked into.
        let mut id = self.create_with(launch, startup).await?;
        // A runtime adds programs such as nvidia-smi only at the start. If it does not, the gate says so.
        let may_gain_program = is_gated && (launch.gpus.is_some() || launch.runtime.is_some());
        let places = command_line.first().map(|program| places_of(program, launch.spec, &image)).unwrap_or_default();
        if (has_init || is_gated) && !may_gain_program && !self.has_program(&id, &places).await? {
            // Behind an init or a gate, a missing program would count as started. Without them the engine reports it.
            startup = Startup::default();
            self.remove_container(&id).await?;
            id = self.create_with(launch, startup).await?;
        }
        if startup.gated.is_some() {
            self.install_gate(&id, launch.policy.read_only_root).await?;
        }
        if let Some(runtime) = launch.runtime {
            self.confirm_runtime(&id, runtime).await?;
        }
        if let Some(gpus) = launch.gpus {
            self.confirm_gpus(&id, gpus).await?;
        }
        self.give_folders_to_user(&id, launch, &image).await?;
        Ok(id)
    }

    async fn has_program(&self, id: &str, places: &[String]) -> Result<bool> {
        for place in places {
            if self.is_program(id, place).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Creates a container with nothing before its command.
    pub(crate) async fn create_unstarted(&self, launch: &Launch<'_>) -> Result<String> {
        self.create_with(launch, Startup::default()).await
    }

    async fn create_with(&self, launch: &Launch<'_>, startup: Startup<'_>) -> Result<String> {
        if self.kind == Kind::Docker {
            let options = CreateContainerOptions { name: Some(launch.name.into()), ..Default::default() };
            let created = self.docker.create_container(Some(options), launch.for_docker(self, startup)).await;
            return Ok(created.map_err(|cause| self.error(cause))?.id);
        }
        if startup.has_engines_init() {
            for init in PODMAN_INITS {
                match self.create_on_podman(launch, startup, Some(init)).await {
                    Err(error) if error.is_init_missing() => {}
                    other => return other,
                }
            }
            tracing::warn!("Podman has no init, so nothing reaps this container's orphans; install catatonit");
        }
        self.create_on_podman(launch, startup, None).await
    }

    /// Creates a container through Podman's own API. Its imitation of Docker's drops GPUs and the runtime, and mounts
    /// an empty folder for a missing one.
    async fn create_on_podman(&self, launch: &Launch<'_>, startup: Startup<'_>, init: Option<&str>) -> Result<String> {
        let request = launch.for_podman(self, startup, init);
        let created = self.call(Method::POST, "/v4.0.0/libpod/containers/create", Some(request)).await?;
        Ok(text(&created, "/Id").unwrap_or(launch.name).to_owned())
    }

    async fn confirm_runtime(&self, id: &str, wanted: &str) -> Result<()> {
        let (api, place) =
            if self.kind == Kind::Podman { ("/v4.0.0/libpod", "/OCIRuntime") } else { ("", "/HostConfig/Runtime") };
        let record = self.call(Method::GET, &format!("{api}/containers/{id}/json"), None).await?;
        let taken = text(&record, place).unwrap_or_default();
        if taken == wanted {
            return Ok(());
        }
        let message = format!("{} chose the runtime `{taken}` in place of `{wanted}`", self.kind);
        let help = match self.kind {
            Kind::Docker => "name a runtime that `docker info` lists".into(),
            Kind::Podman => format!(
                "Podman's service ignores a request's runtime in versions before mid-2026; upgrade, or start it with `--runtime {wanted}`"
            ),
        };
        Err(EngineError::Unsuitable(Diagnostic::invalid(message, help)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(words: &[&str]) -> Vec<String> {
        words.iter().map(|word| (*word).into()).collect()
    }

    #[test]
    fn a_spec_replaces_an_images_command_line_as_it_does_in_docker() {
        let image =
            ImageConfig { entrypoint: Some(words(&["entry"])), cmd: Some(words(&["cmd"])), ..Default::default() };
        let merged = |entrypoint: Option<&[&str]>, command: Option<&[&str]>| {
            let spec =
                ContainerSpec { entrypoint: entrypoint.map(words), command: command.map(words), ..Default::default() };
            command_line(&spec, &image).join(" ")
        };
        assert_eq!(merged(None, None), "entry cmd");
        assert_eq!(merged(None, Some(&[])), "entry cmd");
        assert_eq!(merged(None, Some(&["own"])), "entry own");
        assert_eq!(merged(Some(&["other"]), None), "other");
        assert_eq!(merged(Some(&[]), None), "cmd");
        assert_eq!(merged(Some(&[""]), Some(&["own"])), "own");
    }

    #[test]
    fn an_init_is_known_by_its_name() {
        for line in [&["/init"][..], &["/usr/bin/tini", "--", "app"], &["/bin/sh", "-c", "exec dumb-init app"]] {
            assert!(brings_init(&words(line)), "{line:?}");
        }
        for line in [&["/init.sh"][..], &["git", "init"], &["/bin/sh", "-c", "terraform init"], &[]] {
            assert!(!brings_init(&words(line)), "{line:?}");
        }
    }
}
