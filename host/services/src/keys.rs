//! Makes, lists and removes services' keys.

use berth_ingress::services::keys::{PREFIX, RANDOM_LENGTH, hash};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic};
use berth_store::{ServiceKey, random_text};
use secrecy::{ExposeSecret, SecretString};

use crate::replies::{IssuedKey, ListedKey};
use crate::service::Service;
use crate::{Asker, Result, ServiceManager};

const MAX_KEYS: usize = 256;
const MAX_LABEL_CHARACTERS: usize = 100;
/// How many of a key's random characters its id shows.
const ID_LENGTH: usize = 8;

/// The id of a key, given its id or its whole text.
pub fn key_id(text: &str) -> String {
    text.chars().take(PREFIX.len() + ID_LENGTH).collect()
}

fn new_key(label: Option<String>) -> Result<(ServiceKey, SecretString)> {
    let text = format!("{PREFIX}{}", random_text(RANDOM_LENGTH, 36)?);
    let id = key_id(&text);
    Ok((ServiceKey { id, hash: hash(text.as_bytes()), label, created_at: now_ms() }, text.into()))
}

fn listed(ServiceKey { id, label, created_at, .. }: ServiceKey) -> ListedKey {
    ListedKey { id, label, created_at }
}

impl ServiceManager {
    /// The key that a deployment shows: a new one if the service has none, or else the one that was made so.
    pub(crate) fn key_of_deployment(&self, service: &mut Service) -> Result<Option<SecretString>> {
        let store = &self.context.store;
        if !service.keys.is_empty() {
            return Ok(store.deployed_key(service.name())?);
        }
        let (key, text) = new_key(Some("made by deploy".into()))?;
        store.add_service_key(&[service.name()], &key, Some(&text))?;
        service.keys.push(key);
        Ok(Some(text))
    }

    /// Makes one key that opens all of these services. Each needs a key from then on.
    pub async fn add_key(&self, asker: Asker<'_>, mut names: Vec<String>, label: Option<String>) -> Result<IssuedKey> {
        if label.as_ref().is_some_and(|it| it.chars().count() > MAX_LABEL_CHARACTERS || it.contains(char::is_control)) {
            let help = format!("use up to {MAX_LABEL_CHARACTERS} characters on one line");
            return Err(Diagnostic::invalid("that cannot be a key's label", help));
        }
        names.sort_unstable();
        names.dedup();
        let mut services = self.services.lock().await;
        let mut owners = Vec::new();
        for name in &names {
            let service = asker.find_to_change(&mut services, name)?;
            if service.keys.len() >= MAX_KEYS {
                return Err(Diagnostic::invalid(format!("the service {name} has {MAX_KEYS} keys"), "remove one"));
            }
            owners.push(service.record.owner.clone());
        }
        owners.dedup();
        if owners.len() > 1 {
            return Err(Diagnostic::invalid("these services have several owners", "make a key for each owner's"));
        }
        let (key, text) = new_key(label)?;
        self.context.store.add_service_key(&Vec::from_iter(names.iter().map(String::as_str)), &key, None)?;
        let mut guarded = Ok(());
        for service in services.values_mut().filter(|service| names.contains(&service.record.name)) {
            service.keys.push(key.clone());
            if service.wish().all_settings().any(|settings| !settings.needs_key) {
                let committed = service.commit(&self.context, |it| it.wish.change_settings(|it| it.needs_key = true));
                guarded = guarded.and(committed);
            }
        }
        self.announce(&mut services);
        guarded.map(|()| IssuedKey { id: key.id, key: text.expose_secret().into(), services: names })
    }

    pub async fn keys(&self, asker: Asker<'_>, name: &str) -> Result<Vec<ListedKey>> {
        Ok(asker.find(&*self.services.lock().await, name)?.keys.iter().cloned().map(listed).collect())
    }

    /// Removes a key from one service. With no key left, nothing opens the service.
    pub async fn remove_key(&self, asker: Asker<'_>, name: &str, id: &str) -> Result<ListedKey> {
        let mut services = self.services.lock().await;
        let service = asker.find_to_change(&mut services, name)?;
        // The error does not quote the id, which may be a whole key.
        let position = service.keys.iter().position(|key| key.id == id).ok_or_else(|| {
            let error = Diagnostic::new(Code::NotFound, format!("the service {name} has no key with that id"));
            error.with_help(format!("`berth service key list {name}` shows the ids"))
        })?;
        self.context.store.remove_service_key(name, id)?;
        let removed = service.keys.remove(position);
        self.announce(&mut services);
        Ok(listed(removed))
    }
}
