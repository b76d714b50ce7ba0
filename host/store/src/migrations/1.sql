-- `engine` is always the path of an engine's socket. Times are Unix milliseconds. `state` columns hold JSON.

-- One row. The id labels everything that this node makes on an engine.
-- `ingress_port` is the free port that the daemon once chose, so that URLs outlast it.
CREATE TABLE node (id TEXT NOT NULL, ingress_port INTEGER) STRICT;
INSERT INTO node VALUES (lower(hex(randomblob(8))), NULL);

CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    -- What holds the job's lock while it runs: `foreground` or `daemon`.
    owner TEXT NOT NULL,
    source TEXT NOT NULL,
    engine TEXT NOT NULL,
    start_time INTEGER NOT NULL,
    state TEXT NOT NULL,
    -- Set once nothing of the job is left on the engine.
    cleaned INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX jobs_by_start ON jobs (start_time);
CREATE INDEX jobs_to_clean ON jobs (engine) WHERE NOT cleaned;

CREATE TABLE ops (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    position INTEGER NOT NULL,
    state TEXT NOT NULL,
    -- For a daemon's job, as JSON: its place in the schedule, and what its present attempt must not do twice.
    turn TEXT,
    kept TEXT,
    PRIMARY KEY (job, position)
) STRICT;

CREATE TABLE job_plugins (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (job, name)
) STRICT;

-- A row is written before its container is created, and gets its exit code before the container is removed.
CREATE TABLE journal (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    op INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    name TEXT NOT NULL,
    container TEXT NOT NULL,
    -- Counts the attempt's containers from 1, and marks their output in the log.
    ordinal INTEGER NOT NULL,
    -- For a daemon's job: set before the first request to start it, after which it is never made anew.
    is_started INTEGER NOT NULL DEFAULT 0,
    restarts INTEGER NOT NULL DEFAULT 0,
    exit_code INTEGER,
    PRIMARY KEY (job, op, attempt, name)
) STRICT;

CREATE TABLE job_volumes (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    volume TEXT NOT NULL,
    PRIMARY KEY (job, volume)
) STRICT;

CREATE TABLE networks (
    engine TEXT NOT NULL,
    name TEXT NOT NULL,
    subnet TEXT NOT NULL,
    job TEXT REFERENCES jobs,
    PRIMARY KEY (engine, name),
    UNIQUE (engine, subnet)
) STRICT;

-- Images that Berth pulled, as opposed to those that the operator put there.
CREATE TABLE images (
    engine TEXT NOT NULL,
    reference TEXT NOT NULL,
    image_id TEXT NOT NULL,
    pulled_at INTEGER NOT NULL,
    used_at INTEGER NOT NULL,
    PRIMARY KEY (engine, reference)
) STRICT;

-- Pulls with a job's login. The row is written before the pull, and gets `image_id` after it.
CREATE TABLE private_pulls (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    engine TEXT NOT NULL,
    repository TEXT NOT NULL,
    reference TEXT NOT NULL,
    -- What the reference named before the pull.
    prior_image_id TEXT,
    image_id TEXT
) STRICT;

-- What a job uses and eviction must spare: a tree's folder, or an image's reference.
CREATE TABLE pins (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    item TEXT NOT NULL,
    PRIMARY KEY (job, item)
) STRICT;

-- `key` is a hash of a plugin, a source and a file's version. `scope` is a resource's key, or empty for anyone.
CREATE TABLE claims (
    key TEXT NOT NULL,
    scope TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (key, scope)
) STRICT, WITHOUT ROWID;

-- A row is written once the folder is whole and on disk. `id` is a hash of its content, or NULL if it was damaged.
CREATE TABLE trees (
    folder TEXT PRIMARY KEY,
    id TEXT UNIQUE,
    files INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    used_at INTEGER NOT NULL
) STRICT;

-- `key` is a hash of a spec, which is not kept since it may hold credentials. `tree` is a tree's id.
CREATE TABLE resources (
    key TEXT PRIMARY KEY,
    type TEXT NOT NULL,
    name TEXT NOT NULL,
    is_public INTEGER NOT NULL,
    tree TEXT NOT NULL
) STRICT;

-- A row is written before any container gets the GPU, and goes once the job's containers have.
CREATE TABLE gpu_leases (
    uuid TEXT NOT NULL,
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    is_shared INTEGER NOT NULL,
    PRIMARY KEY (uuid, job)
) STRICT;

-- `ingress` is a hash of the settings under which the URL was given out. No other ingress serves it.
CREATE TABLE routes (
    ingress TEXT NOT NULL,
    id TEXT NOT NULL,
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    address TEXT,
    PRIMARY KEY (id, job)
) STRICT;

-- `sealed` is a 24-byte nonce and then the value under XChaCha20-Poly1305, bound to its name, with the folder's key.
CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    sealed BLOB NOT NULL,
    set_at INTEGER NOT NULL
) STRICT;

-- A daemon's jobs. `sealed` holds the definition, encrypted as a secret is. `ending` is a stop that was acknowledged.
CREATE TABLE orders (
    job TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    owner TEXT NOT NULL,
    stage TEXT NOT NULL,
    timeout_ms INTEGER,
    ending TEXT,
    ended_at INTEGER,
    sealed BLOB NOT NULL
) STRICT;
CREATE INDEX orders_by_stage ON orders (stage);
CREATE INDEX orders_by_end ON orders (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE ssh_keys (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    blob BLOB NOT NULL,
    line TEXT NOT NULL,
    expires_at INTEGER,
    PRIMARY KEY (job, blob)
) STRICT;
CREATE INDEX ssh_keys_by_blob ON ssh_keys (blob);

-- Work taken from a coordinator or a queue. A row is written before anything is made for it, so before its job's own.
-- `ticket` and `result` are the source's JSON, and hold no secret. `settled_at` is set once the source has answered.
CREATE TABLE assignments (
    job TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    ticket TEXT NOT NULL,
    result TEXT,
    settled_at INTEGER
) STRICT;
CREATE INDEX assignments_by_end ON assignments (settled_at);

-- What to rent, as JSON. It names secrets, and holds none.
CREATE TABLE worker_profiles (name TEXT PRIMARY KEY, profile TEXT NOT NULL) STRICT;

-- One attempt to rent a machine. A row is written before the request, and outlasts the machine.
-- Only the holder of the worker's lock writes `state` and `facts`, which is JSON. Anyone may set `is_doomed`.
-- `sealed` holds the machine's secret variables, encrypted as a secret is, until it is terminated.
CREATE TABLE workers (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    is_doomed INTEGER NOT NULL,
    is_attached INTEGER NOT NULL,
    last_activity_at INTEGER NOT NULL,
    facts TEXT NOT NULL,
    sealed BLOB
) STRICT;
CREATE UNIQUE INDEX workers_by_name ON workers (name) WHERE state NOT IN ('"terminating"', '"terminated"');
