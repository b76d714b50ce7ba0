//! The job and the op that an SSH client names.

use berth_job::JobId;

pub(crate) const USER: &str = "nosana";

const NAME_THE_JOB: &str =
    "berth: name your job in the user by its id, as in `ssh nosana-JOB@NODE` or `ssh nosana-JOB-OP@NODE`";

const TWO_JOBS: &str = "berth: the user and the host name different jobs; log in as `nosana`";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SshTarget {
    pub job: String,
    pub op: Option<String>,
}

impl SshTarget {
    /// Parses `<job>` or `<job>-<op>`.
    pub fn parse(text: &str) -> Option<Self> {
        let (job, op) = text.split_once('-').map_or((text, None), |(job, op)| (job, Some(op.into())));
        JobId::is_valid(job).then(|| Self { job: job.into(), op })
    }

    /// The target that a login names by its user and by the host of its CONNECT request. The error tells the client how
    /// to name one.
    pub fn of_login(user: &str, by_host: Option<&Self>) -> Result<Self, &'static str> {
        let by_user = user.strip_prefix(USER).and_then(|rest| Self::parse(rest.strip_prefix('-')?));
        match (by_user, by_host) {
            (Some(by_user), None) => Ok(by_user),
            (Some(by_user), Some(by_host)) if by_user.job.eq_ignore_ascii_case(&by_host.job) => {
                Ok(Self { job: by_user.job, op: by_host.op.clone().or(by_user.op) })
            }
            (Some(_), Some(_)) => Err(TWO_JOBS),
            (None, Some(by_host)) if user == USER => Ok(by_host.clone()),
            (None, _) => Err(NAME_THE_JOB),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_names_one_job_by_its_user_or_its_host() {
        let [job, other] = ["a", "b"].map(|letter| letter.repeat(32));
        let target = |op: Option<&str>| SshTarget { job: job.clone(), op: op.map(Into::into) };
        let by_host = target(Some("0"));
        assert_eq!(SshTarget::of_login(&format!("nosana-{job}"), None), Ok(target(None)));
        assert_eq!(SshTarget::of_login(&format!("nosana-{job}-my-op"), None), Ok(target(Some("my-op"))));
        assert_eq!(SshTarget::of_login("nosana", Some(&by_host)), Ok(by_host.clone()));
        assert_eq!(SshTarget::of_login(&format!("nosana-{job}"), Some(&by_host)), Ok(by_host.clone()));
        assert_eq!(SshTarget::of_login(&format!("nosana-{other}"), Some(&by_host)), Err(TWO_JOBS));
        for user in ["nosana", "root", "nosana-", "nosana-abc", &job] {
            assert_eq!(SshTarget::of_login(user, None), Err(NAME_THE_JOB), "{user}");
        }
    }
}
