//! `berth user`.

use berth_client::{HttpClient, Remotes};
use berth_job::Diagnostic;
use berth_job::units::Size;
use berth_manager::{IssuedToken, RemovedUser, UserRegistry};
use berth_store::{Store, User, UserLimits, UserRights};
use secrecy::ExposeSecret;

use crate::args::{self, Global, Limits};
use crate::client::{self, Subject};
use crate::display::{self, counted, print_error_stream, report, table};
use crate::exit::Exit;
use crate::setup::{self, Setup};

/// Where the users are changed. A daemon that runs must do that itself, so that it logs it and ends open streams.
enum Users {
    OnNode(Box<HttpClient>),
    InFolder(Box<(Store, Setup)>),
}

impl Users {
    async fn open(global: &Global) -> Result<Self, Diagnostic> {
        if let Some(client) = client::remote(global, Subject::Node).await? {
            return Ok(Self::OnNode(client.into()));
        }
        let setup = Setup::load(global)?;
        Ok(match HttpClient::to_daemon(&setup.home).await? {
            Some(client) => Self::OnNode(client.into()),
            None => Self::InFolder((Store::open(&setup.home)?, setup).into()),
        })
    }

    /// Does one thing, which is written once for each place.
    async fn with<T>(
        &self,
        on_node: impl AsyncFnOnce(&HttpClient) -> Result<T, Diagnostic>,
        in_folder: impl FnOnce(UserRegistry<'_>) -> Result<T, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        match self {
            Self::OnNode(client) => on_node(client).await,
            Self::InFolder(folder) => in_folder(UserRegistry { store: &folder.0, settings: &folder.1.config.serve }),
        }
    }

    async fn list(&self) -> Result<Vec<User>, Diagnostic> {
        self.with(async |node| node.users().await, |folder| Ok(folder.store.users()?)).await
    }
}

impl Limits {
    fn applied_to(&self, old: UserLimits) -> UserLimits {
        UserLimits {
            jobs: self.max_jobs.map_or(old.jobs, |limit| limit.0),
            gpus: self.max_gpus.map_or(old.gpus, |limit| limit.0),
            disk: self.max_disk.map_or(old.disk, |limit| limit.0.map(|size| size.0)),
        }
    }
}

fn user_table(users: &[User]) -> String {
    let row = |User { name, rights: UserRights { admin, limits }, created_at }: &User| {
        let shown = |limit: Option<String>| limit.unwrap_or("-".into());
        [
            name.clone(),
            if *admin { "admin" } else { "user" }.into(),
            shown(limits.jobs.map(|limit| limit.to_string())),
            shown(limits.gpus.map(|limit| limit.to_string())),
            shown(limits.disk.map(|limit| Size(limit).to_string())),
            display::time(*created_at),
        ]
    };
    let heading = ["NAME", "ROLE", "MAX JOBS", "MAX GPUS", "MAX DISK", "ADDED"].map(String::from);
    table(&Vec::from_iter([heading].into_iter().chain(users.iter().map(row)))).join("\n")
}

fn show_token(global: &Global, issued: &IssuedToken) -> Result<(), Diagnostic> {
    let name = &issued.name;
    print_error_stream(&format!(
        "the token of {name}, which is shown only now; `berth remote add NAME URL` asks for it"
    ));
    report(global.json, issued, &issued.token)
}

/// Gets a user's new token. If it is the caller's own, the stored remote gets it, or they would be locked out.
async fn renew_on_node(global: &Global, node: &HttpClient, name: &str) -> Result<IssuedToken, Diagnostic> {
    let is_own = node.status().await?.user == name;
    let issued = node.renew_token(name).await?;
    if is_own && let Some(remote) = node.remote_name() {
        let stored = Remotes::change(&setup::home(global)?, |all| {
            // One node may be stored under several names.
            let old = all.remotes.get(remote).map(|it| it.token.expose_secret().to_owned());
            for stored in all.remotes.values_mut().filter(|it| Some(it.token.expose_secret()) == old.as_deref()) {
                stored.token = issued.token.clone().into();
            }
            Ok(())
        });
        // The old token has ended, so the new one must be shown whatever happens here.
        match stored {
            Ok(()) => print_error_stream(&format!("the remote {remote} now has your new token")),
            Err(error) => display::warn(&format!("the remote {remote} keeps your old token: {}", error.message)),
        }
    }
    Ok(issued)
}

fn show_removal(global: &Global, users: &Users, removed: &RemovedUser) -> Result<(), Diagnostic> {
    let RemovedUser { name, jobs, stopped, services } = removed;
    if !services.is_empty() {
        print_error_stream(&format!("removed their {}: {}", counted(services.len(), "service"), services.join(", ")));
    }
    if !stopped.is_empty() {
        let later = if matches!(users, Users::InFolder(_)) { "; that shows once `berth serve` starts" } else { "" };
        print_error_stream(&format!("stopped {} that had not started{later}", counted(stopped.len(), "job")));
    }
    let left = format!("; `berth stop --owner {name}` stops the {} that they leave", counted(jobs.len(), "job"));
    report(global.json, removed, &format!("removed the user {name}{}", if jobs.is_empty() { "" } else { &left }))
}

pub async fn user(global: &Global, command: &args::User) -> Result<Exit, Diagnostic> {
    let users = Users::open(global).await?;
    match command {
        args::User::Add { name, admin, limits } => {
            let rights = UserRights { admin: *admin, limits: limits.applied_to(UserLimits::default()) };
            show_token(
                global,
                &users.with(async |node| node.add_user(name, rights).await, |it| it.add(name, rights)).await?,
            )
        }
        args::User::List => match &users.list().await?[..] {
            [] => report(global.json, &[(); 0], "no users; add one with `berth user add NAME`"),
            all => report(global.json, &all, &user_table(all)),
        },
        args::User::Set { name, admin, no_admin, limits } => {
            let old = users
                .list()
                .await?
                .into_iter()
                .find(|user| user.name == *name)
                .map(|user| user.rights)
                .unwrap_or_default();
            let rights =
                UserRights { admin: (old.admin || *admin) && !no_admin, limits: limits.applied_to(old.limits) };
            let user =
                users.with(async |node| node.set_rights(name, rights).await, |it| it.set_rights(name, rights)).await?;
            report(global.json, &user, &user_table(std::slice::from_ref(&user)))
        }
        args::User::Token { name } => {
            let issued = users.with(async |node| renew_on_node(global, node, name).await, |it| it.renew_token(name));
            show_token(global, &issued.await?)
        }
        args::User::Remove { name } => {
            let removed = users.with(async |node| node.remove_user(name).await, |it| it.remove(name)).await?;
            show_removal(global, &users, &removed)
        }
    }
    .map(|()| Exit::Success)
}
