-- Every running worker. A lease or a connection slot is good for as long as its worker's row is fresh.
CREATE TABLE mailferry.workers (
    id uuid PRIMARY KEY,
    role text NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    readers text[] NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    alive_until timestamptz NOT NULL
);

-- One row per reader: its position, how far it has scanned, and who polls it.
CREATE TABLE mailferry.readers (
    name text PRIMARY KEY,
    mailbox text,                               -- the server and folder that the position belongs to
    epoch integer NOT NULL DEFAULT 1,           -- goes up with each reset, renumbering or change of mailbox
    uidvalidity bigint,
    position bigint,                            -- null until the first poll
    position_cause text,                        -- established, reset, restated or acknowledged
    position_at timestamptz,
    position_stale boolean NOT NULL DEFAULT false,  -- asks the acknowledger to work it out again
    scan_mark bigint,                           -- every UID up to here has been considered
    gaps bigint[] NOT NULL DEFAULT '{}',        -- recent UIDs that may yet appear; for local mail, its bookmark
    gaps_at timestamptz,
    backlog_uid bigint NOT NULL DEFAULT 0,      -- UIDs up to here were in the folder when the epoch began
    start_date date,                            -- backlog that arrived before this is not imported
    left_alone bigint[] NOT NULL DEFAULT '{}',  -- fingerprints of the newest emails that start = "now" passed over
    left_alone_before timestamptz,              -- the rest of them arrived before this
    renumbered_at timestamptz,
    reconsider_since timestamptz,               -- renumbered backlog that is read and older than this is not considered
    filters text,                               -- a digest, to notice when they change
    settings jsonb NOT NULL DEFAULT '{}',       -- overrides of the configuration file
    revision integer NOT NULL DEFAULT 0,        -- goes up to make the poller look again at once
    lease uuid,
    polled_at timestamptz,                      -- when the last poll that reached the end began
    matched_at timestamptz,                     -- when it last took an email
    error text,
    error_code text,
    error_passing boolean,                      -- an outage, rather than something a person must put right
    error_at timestamptz,
    overtaken_at timestamptz                    -- the latest dispatch to have come through the whole pipeline
);

-- Saves pollers waiting for their next heartbeat to learn of a reset, a replay or a setting.
CREATE FUNCTION mailferry.announce_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN NOTIFY mailferry_readers; RETURN NULL; END $$;
CREATE TRIGGER changed AFTER UPDATE OF revision, settings ON mailferry.readers
    EXECUTE FUNCTION mailferry.announce_change();

CREATE TABLE mailferry.emails (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    import_id uuid NOT NULL DEFAULT gen_random_uuid(),
    reader text NOT NULL,
    epoch integer NOT NULL,
    mailbox text NOT NULL,
    uidvalidity bigint,
    uid bigint,                                 -- IMAP only
    uidl text NOT NULL,                         -- the source's own name for the email
    state text NOT NULL,                        -- waiting, open, acknowledged, skipped, failed or discarded
    stage text NOT NULL DEFAULT 'parser',       -- where a retry starts: parser or acknowledger
    moved boolean NOT NULL DEFAULT false,       -- it is in the on_failure folder
    owed boolean NOT NULL DEFAULT false,        -- settled, but its mailbox action or its event is still to do
    dispatch integer NOT NULL DEFAULT 1,
    dispatched_at timestamptz NOT NULL DEFAULT now(),
    touched_at timestamptz NOT NULL DEFAULT now(),
    retry_at timestamptz,
    outages integer NOT NULL DEFAULT 0,
    attempts integer NOT NULL DEFAULT 0,
    alone boolean NOT NULL DEFAULT false,       -- under suspicion, so dispatched in a batch of its own
    writers text[] NOT NULL,
    size bigint NOT NULL,
    sha256 bytea,
    sender text NOT NULL,
    subject text NOT NULL,
    message_id text NOT NULL,
    upstream jsonb,                             -- the ids another system's queue gave it
    traceparent text,
    arrived_at timestamptz NOT NULL,
    matched_at timestamptz NOT NULL DEFAULT now(),
    parsed_at timestamptz,
    written_at timestamptz,
    settled_at timestamptz,
    records bigint,
    summary json,                               -- attachments, encodings, row counts and notes
    reason text                                 -- why it is skipped, waiting or being retried
);
CREATE UNIQUE INDEX emails_by_uid ON mailferry.emails (reader, epoch, uid) WHERE uid IS NOT NULL;
CREATE UNIQUE INDEX emails_by_uidl ON mailferry.emails (reader, epoch, uidl) WHERE uid IS NULL;
CREATE INDEX emails_by_content ON mailferry.emails (sha256);
CREATE INDEX emails_unsettled ON mailferry.emails (reader, state, uid) WHERE state IN ('waiting', 'open', 'failed');
CREATE INDEX emails_owed ON mailferry.emails (reader, uid) WHERE owed;

-- Both hold Zstandard or LZ4 frames, which Postgres need not try to compress again.
CREATE TABLE mailferry.originals (
    email_id bigint PRIMARY KEY,
    stored_at timestamptz NOT NULL DEFAULT now(),
    content bytea NOT NULL
);
ALTER TABLE mailferry.originals ALTER content SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- Records too big for a message.
CREATE TABLE mailferry.parcels (
    email_id bigint NOT NULL,
    dispatch integer NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (email_id, dispatch)
);
ALTER TABLE mailferry.parcels ALTER content SET STORAGE EXTERNAL;

CREATE TABLE mailferry.dead_letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email_id bigint UNIQUE REFERENCES mailferry.emails ON DELETE CASCADE,  -- null for a message nobody could read
    stage text NOT NULL,
    code text NOT NULL,
    reason text NOT NULL,
    written_by text[] NOT NULL DEFAULT '{}',
    payload bytea NOT NULL,
    failed_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE mailferry.set_aside_rows (
    email_id bigint NOT NULL REFERENCES mailferry.emails ON DELETE CASCADE,
    attachment text NOT NULL,
    row_number bigint NOT NULL,
    reason text NOT NULL,
    cells json NOT NULL
);
CREATE INDEX set_aside_rows_by_email ON mailferry.set_aside_rows (email_id);

-- Which email first brought each file, for readers that skip re-sent files.
CREATE TABLE mailferry.seen_files (
    reader text NOT NULL,
    sha256 bytea NOT NULL,
    email_id bigint NOT NULL REFERENCES mailferry.emails ON DELETE CASCADE,
    PRIMARY KEY (reader, sha256)
);
CREATE INDEX seen_files_by_email ON mailferry.seen_files (email_id);

-- What all workers share about one mail account.
CREATE TABLE mailferry.accounts (
    name text PRIMARY KEY,
    paused_until timestamptz,
    day date,
    bytes_today bigint NOT NULL DEFAULT 0
);

CREATE TABLE mailferry.connection_slots (
    account text NOT NULL,
    slot integer NOT NULL,
    worker uuid NOT NULL,
    PRIMARY KEY (account, slot)
);
