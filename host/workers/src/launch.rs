//! What a new machine is told to run.

use std::collections::BTreeMap;

use berth_sandbox::provider::Order;
use berth_store::random_text;
use secrecy::ExposeSecret;

use crate::{NODE_PORT, Profile, Result, Worker, WorkerError, WorkerManager};

const MIN_TOKEN_LENGTH: usize = 16;

pub(crate) fn order(worker: &Worker, secrets: BTreeMap<String, String>) -> Order {
    let Profile { image, mut args, query, mut env, ports, ssh_keys, is_node, plain_http, .. } =
        worker.facts.profile.clone();
    if is_node {
        env.insert("BERTH_HOME".into(), "/workspace/berth".into());
        env.extend(plain_http.then(|| ("BERTH_PLAIN_HTTP".into(), "1".into())));
        args.splice(..0, ["serve".into(), "--listen".into(), format!("0.0.0.0:{NODE_PORT}")]);
    }
    env.extend(secrets);
    Order { mark: worker.id.clone(), offer: worker.facts.offer.id.clone(), query, image, args, env, ports, ssh_keys }
}

impl WorkerManager {
    fn secret(&self, name: &str) -> Result<String> {
        let missing = || WorkerError::refused(format!("{name} is missing"), format!("run `berth secret set {name}`"));
        Ok(self.store().secret(name)?.ok_or_else(missing)?.expose_secret().into())
    }

    fn new_token(&self, profile: &Profile) -> Result<String> {
        let Some(name) = &profile.token_secret else { return Ok(random_text(64, 16)?) };
        let token = self.secret(name)?;
        if token.len() < MIN_TOKEN_LENGTH || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let help = format!("give it 16 or more letters, digits and signs with `berth secret set {name}`");
            return Err(WorkerError::refused(format!("the secret {name} is not fit to be a token"), help));
        }
        Ok(token)
    }

    /// A new machine's secret variables, and the certificate by which it will be known if it is a node.
    pub(crate) fn new_secrets(
        &self,
        profile: &Profile,
        mark: &str,
    ) -> Result<(BTreeMap<String, String>, Option<String>)> {
        let mut secrets = BTreeMap::from([(profile.token_env.clone(), self.new_token(profile)?)]);
        for (variable, name) in &profile.secret_env {
            secrets.insert(variable.clone(), self.secret(name)?);
        }
        if !profile.is_node || profile.plain_http {
            return Ok((secrets, None));
        }
        let made = rcgen::generate_simple_self_signed([format!("{mark}.invalid")]);
        let made =
            made.map_err(|cause| WorkerError::failed(format!("cannot make a certificate: {cause}"), "try again"))?;
        secrets.insert("BERTH_TLS_PEM".into(), made.cert.pem() + &made.signing_key.serialize_pem());
        Ok((secrets, Some(made.cert.pem())))
    }
}
