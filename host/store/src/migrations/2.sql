-- How the time of day has been set, as JSON, so that ages do not jump with it.
ALTER TABLE node ADD COLUMN clock TEXT;

-- What a repository has been seen to serve: a layer, or all of an image. `item` is made of their digests.
-- `repository` is empty for a layer that needed no login.
CREATE TABLE served (
    repository TEXT NOT NULL,
    item TEXT NOT NULL,
    PRIMARY KEY (repository, item)
) STRICT, WITHOUT ROWID;

-- Every job has its terms in its own row, whichever way it came. Its phase is part of its `state`.
-- `recovery` is `resume` for a job that outlives its process, and `abandon` for one that does not.
ALTER TABLE jobs RENAME COLUMN owner TO recovery;
UPDATE jobs SET recovery = iif(recovery = 'daemon', 'resume', 'abandon');
-- `run`, `api`, `service`, `source`, `doctor` or `tunnel`.
ALTER TABLE jobs ADD COLUMN origin TEXT NOT NULL DEFAULT 'run';
-- A public key in base58. Format 1 has it only for the daemon's jobs.
ALTER TABLE jobs ADD COLUMN owner TEXT;
ALTER TABLE jobs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN timeout_ms INTEGER;
-- As JSON: the GPUs, CPUs, memory and disk that the job needs in order to start.
ALTER TABLE jobs ADD COLUMN needs TEXT;
-- As JSON: what the job holds from its start until it is cleaned up.
ALTER TABLE jobs ADD COLUMN reservation TEXT;
-- As JSON: a stop that was acknowledged.
ALTER TABLE jobs ADD COLUMN ending TEXT;
-- Whether a stop was acknowledged while the job was delivering its outputs.
ALTER TABLE jobs ADD COLUMN has_last_try INTEGER NOT NULL DEFAULT 0;
-- How many daemons in a row have died soon after they resumed the job.
ALTER TABLE jobs ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;
-- Set once the job has ended and its result is delivered or on offer. Retention counts from here.
ALTER TABLE jobs ADD COLUMN finished_at INTEGER;
-- Set while the job's owner has yet to fetch its result.
ALTER TABLE jobs ADD COLUMN is_offered INTEGER NOT NULL DEFAULT 0;

UPDATE jobs SET origin = 'source' WHERE id IN (SELECT job FROM assignments);
UPDATE jobs SET origin = 'doctor' WHERE recovery = 'abandon' AND source = 'the doctor';
UPDATE jobs SET origin = 'api', owner = orders.owner, timeout_ms = orders.timeout_ms, ending = orders.ending,
    finished_at = iif(stage IN ('"offering"', '"done"'), coalesce(ended_at, start_time), NULL),
    is_offered = stage = '"offering"'
    FROM orders WHERE job = id;
-- Format 1 kept the jobs of `berth run` for ever, so their time starts now.
UPDATE jobs SET finished_at = unixepoch() * 1000 WHERE recovery = 'abandon' AND cleaned;
UPDATE jobs SET state = json_set(state, '$.phase', CASE
    WHEN id IN (SELECT job FROM orders WHERE stage = '"delivering"') THEN 'delivering'
    WHEN state ->> 'outcome' IS NOT NULL THEN 'ended'
    WHEN state ->> 'status' = 'init' THEN 'queued'
    WHEN state ->> 'status' = 'waiting-for-job-definition' THEN 'waiting'
    ELSE 'running' END);
UPDATE jobs SET state = json_set(state, '$.waitingFor', 'its definition') WHERE state ->> 'phase' = 'waiting';

ALTER TABLE jobs ADD COLUMN phase TEXT AS (state ->> 'phase');
CREATE INDEX jobs_in_line ON jobs (origin = 'api', priority DESC) WHERE phase IN ('queued', 'waiting');
CREATE INDEX jobs_unfinished ON jobs (recovery) WHERE finished_at IS NULL;
CREATE INDEX jobs_by_finish ON jobs (origin, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_holding ON jobs (id) WHERE NOT cleaned AND reservation IS NOT NULL;
-- A host name has no case, and must still name one job.
CREATE UNIQUE INDEX jobs_by_label ON jobs (id COLLATE NOCASE);

-- What it takes to start or resume a job that outlives its process, encrypted as a secret is.
CREATE TABLE requests (job TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, sealed BLOB NOT NULL) STRICT;
INSERT INTO requests SELECT job, sealed FROM orders;
DROP TABLE orders;

-- The GPU memory that a job which shares the GPU has stated.
ALTER TABLE gpu_leases ADD COLUMN mebibytes INTEGER NOT NULL DEFAULT 0;

-- Every transaction that the node has signed. Each is recorded before it is sent.
CREATE TABLE transactions (
    signature TEXT PRIMARY KEY,
    network TEXT NOT NULL,
    wallet TEXT NOT NULL,
    purpose TEXT NOT NULL,
    -- The job that it settles, or that it led to.
    job TEXT,
    -- What is sent again while it is pending.
    bytes BLOB NOT NULL,
    -- It cannot land in a block above this height.
    last_valid_height INTEGER NOT NULL,
    -- In lamports. The fee is paid if it lands, and the rent if it also succeeds.
    fee INTEGER NOT NULL,
    rent INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL,
    -- `pending`, `confirmed`, `failed` or `expired`.
    state TEXT NOT NULL DEFAULT 'pending',
    -- A slot by which that state was known.
    slot INTEGER,
    -- Set once the command that sent it has told the operator what became of it.
    is_reported INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX transactions_pending ON transactions (wallet) WHERE state = 'pending';
CREATE INDEX transactions_by_job ON transactions (job);

-- The jobs that markets have given the node. A row outlasts its job's, so that totals stay whole.
CREATE TABLE payments (
    job TEXT NOT NULL,
    -- The Run's time. A poster may use a job's address again once the chain has closed the account.
    started_at INTEGER NOT NULL,
    network TEXT NOT NULL,
    market TEXT NOT NULL,
    -- CIDs.
    definition TEXT NOT NULL,
    result TEXT,
    -- In millionths of a NOS.
    price INTEGER NOT NULL,
    earned INTEGER,
    PRIMARY KEY (job, started_at)
) STRICT;

-- The people who have a token of their own. `token_hash` is its SHA-256, and `rights` is JSON.
CREATE TABLE users (
    name TEXT PRIMARY KEY,
    token_hash BLOB NOT NULL UNIQUE,
    rights TEXT NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX users_in_any_case ON users (name COLLATE NOCASE);

-- Each user's own secrets, encrypted as the operator's are.
CREATE TABLE user_secrets (
    user TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    name TEXT NOT NULL,
    sealed BLOB NOT NULL,
    set_at INTEGER NOT NULL,
    PRIMARY KEY (user, name)
) STRICT;

-- The user whose token added a key. The key goes when that token does.
ALTER TABLE ssh_keys ADD COLUMN added_by TEXT;

-- What jobs are found by. `owner` may also be a user's name. `labels` is a JSON object.
ALTER TABLE jobs ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN labels TEXT NOT NULL DEFAULT '{}';
ALTER TABLE jobs ADD COLUMN is_operators INTEGER NOT NULL DEFAULT 0;
UPDATE jobs SET is_operators = owner IS NULL;
-- The job's name, source and labels, each on a line, in lower case.
ALTER TABLE jobs ADD COLUMN words TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN outcome TEXT AS (state ->> 'outcome');

-- Each of these gives its jobs in the order of their rowids, which is that of their submission.
CREATE INDEX jobs_by_name ON jobs (name);
CREATE INDEX jobs_by_owner ON jobs (owner);
CREATE INDEX jobs_of_operator ON jobs (is_operators) WHERE is_operators;
CREATE INDEX jobs_by_state ON jobs (phase IN ('queued', 'waiting')) WHERE outcome IS NULL;
-- A job that has no outcome and is not resumed has failed if its process has died.
CREATE INDEX jobs_maybe_failed ON jobs (outcome IS 'succeeded')
    WHERE outcome IN ('failed', 'expired') OR (outcome IS NULL AND recovery = 'abandon');
CREATE TABLE job_labels (label TEXT NOT NULL, job INTEGER NOT NULL, PRIMARY KEY (label, job)) STRICT, WITHOUT ROWID;
CREATE VIRTUAL TABLE job_search USING fts5(words, content = jobs, columnsize = 0, tokenize = 'trigram case_sensitive 1');

CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO job_labels SELECT key || '=' || value, new.rowid FROM json_each(new.labels);
    INSERT INTO job_search (rowid, words) VALUES (new.rowid, new.words);
END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    DELETE FROM job_labels WHERE job = old.rowid AND label IN (SELECT key || '=' || value FROM json_each(old.labels));
    INSERT INTO job_search (job_search, rowid, words) VALUES ('delete', old.rowid, old.words);
END;

-- The volumes that outlive jobs: those with `keep`, and warm caches. `volume` is the name on the engine.
CREATE TABLE kept_volumes (
    volume TEXT PRIMARY KEY,
    engine TEXT NOT NULL,
    -- `operator`, a user's name or an address. Null once the volume's removal has begun.
    owner TEXT,
    name TEXT NOT NULL,
    is_cache INTEGER NOT NULL,
    -- What it took when it was last measured.
    bytes INTEGER NOT NULL DEFAULT 0,
    inodes INTEGER NOT NULL DEFAULT 0,
    used_at INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX kept_volumes_by_name ON kept_volumes (owner, name, iif(is_cache, engine, ''));

-- The jobs that have such a volume, until they are cleaned up.
CREATE TABLE volume_users (
    volume TEXT NOT NULL REFERENCES kept_volumes ON DELETE CASCADE,
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    UNIQUE (job, volume)
) STRICT;
CREATE INDEX volume_users_by_volume ON volume_users (volume);

-- As JSON, where an image's containers get warm caches. `key` is made of the image's id, the home and the setting.
CREATE TABLE warm_paths (key TEXT PRIMARY KEY, paths TEXT NOT NULL) STRICT;

-- The outputs whose files are on the node.
CREATE TABLE outputs (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    op INTEGER NOT NULL,
    position INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    is_published INTEGER NOT NULL,
    -- The id of the ended container that holds the files, if the node has no copy of them.
    container TEXT,
    PRIMARY KEY (job, op, position)
) STRICT;
CREATE INDEX outputs_held ON outputs (job) WHERE container IS NOT NULL;

-- Whether the job's clean-up has spared such a container, with all that it mounts.
ALTER TABLE jobs ADD COLUMN is_partly_cleaned INTEGER NOT NULL DEFAULT 0;
CREATE INDEX partly_cleaned_jobs ON jobs (engine) WHERE is_partly_cleaned;

-- What a job was given with `--upload`: the name of its owner's store, and the digest of the manifest there.
CREATE TABLE job_uploads (
    job TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    store TEXT NOT NULL,
    upload TEXT NOT NULL
) STRICT;

-- The services. `owner` is a user's name, or null for the operator. `wish` is JSON.
CREATE TABLE services (
    name TEXT PRIMARY KEY,
    owner TEXT,
    wish TEXT NOT NULL,
    -- What the scheduler must know of the wish: whether the service's replicas make way for jobs that wait.
    may_sleep INTEGER NOT NULL,
    -- Set once the service's removal has begun.
    is_removed INTEGER NOT NULL DEFAULT 0
) STRICT;
-- Each revision's job definition and secrets, encrypted as a secret is.
CREATE TABLE revisions (
    service TEXT NOT NULL REFERENCES services ON DELETE CASCADE,
    number INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (service, number)
) STRICT;
-- `hash` is the key's SHA-256. Only the key that a deployment made is also kept, encrypted, to be shown again.
CREATE TABLE service_keys (
    service TEXT NOT NULL REFERENCES services ON DELETE CASCADE,
    id TEXT NOT NULL,
    hash BLOB NOT NULL,
    label TEXT,
    created_at INTEGER NOT NULL,
    sealed BLOB,
    PRIMARY KEY (service, id)
) STRICT;
-- The jobs that a service has submitted.
CREATE TABLE replicas (
    job TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    service TEXT NOT NULL REFERENCES services ON DELETE CASCADE,
    revision INTEGER NOT NULL,
    -- Set while it cannot make way, because a request did not end when it was asked to.
    has_stragglers INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX replicas_by_service ON replicas (service);
-- The ids of the trees and images that a service needs, even while it has no job.
CREATE TABLE service_pins (
    service TEXT NOT NULL REFERENCES services ON DELETE CASCADE,
    item TEXT NOT NULL,
    PRIMARY KEY (service, item)
) STRICT;
-- All that eviction must spare: trees by their folders, and images by their references.
CREATE VIEW pinned AS
    SELECT item FROM pins
    UNION ALL SELECT folder FROM service_pins JOIN trees ON id = item
    UNION ALL SELECT reference FROM service_pins JOIN images ON image_id = item;

-- Each physical GPU that the node has seen, with its fault and its Xid errors, as JSON.
CREATE TABLE cards (
    uuid TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

-- Set while the node has a notifier. Without one, no event is stored.
ALTER TABLE node ADD COLUMN is_notifying INTEGER NOT NULL DEFAULT 0;
-- The events that have yet to be put in the notifiers' queues. A row has an event as JSON, or the id of a job that has
-- ended. The triggers add the second kind, so that no crash can come between a job's end and its event.
CREATE TABLE raised_events (
    id INTEGER PRIMARY KEY,
    event TEXT,
    job TEXT REFERENCES jobs ON DELETE CASCADE
) STRICT;
CREATE INDEX raised_events_by_job ON raised_events (job);
CREATE TRIGGER job_ended AFTER UPDATE OF state ON jobs
WHEN (SELECT is_notifying FROM node) AND old.state ->> 'outcome' IS NULL AND new.state ->> 'outcome' IS NOT NULL BEGIN
    INSERT INTO raised_events (job) VALUES (new.id);
END;
CREATE TRIGGER ended_job_added AFTER INSERT ON jobs
WHEN (SELECT is_notifying FROM node) AND new.state ->> 'outcome' IS NOT NULL BEGIN
    INSERT INTO raised_events (job) VALUES (new.id);
END;
-- The troubles that notifiers have been told of, as JSON. One that has passed stays a while, in case it comes back.
CREATE TABLE alerts (
    topic TEXT NOT NULL,
    subject TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (topic, subject)
) STRICT;
-- Each notifier's queue. A row that is done stays a while, to count against the rate of its `fold_key`.
CREATE TABLE notifications (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    notifier TEXT NOT NULL,
    event TEXT NOT NULL,
    fold_key TEXT,
    queued_at INTEGER NOT NULL,
    -- Set on a row that takes in later events with its `fold_key` until its first try.
    is_digest INTEGER NOT NULL DEFAULT 0,
    is_tried INTEGER NOT NULL DEFAULT 0,
    is_done INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX notifications_by_notifier ON notifications (notifier, is_done);
-- The answers that an op's plugin has had, for when its `run` is called again after a crash. A row has those
-- of the times from `first` to `last`, counted from 0, that one call was made. They may hold a file, so they are encrypted.
CREATE TABLE answers (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    op INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    call BLOB NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (job, op, attempt, call, first)
) STRICT;
