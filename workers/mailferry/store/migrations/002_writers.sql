-- Which writers have stored which import. A Postgres writer with its own database keeps its receipts there.
CREATE TABLE mailferry.receipts (
    import_id uuid NOT NULL,
    writer text NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now(),
    staged text,                                -- a finished file that is still to be renamed into place
    PRIMARY KEY (import_id, writer)
);

-- The newest email to have written each upsert key or replace scope.
CREATE TABLE mailferry.versions (
    target regclass NOT NULL,
    key bytea NOT NULL,
    arrived_at timestamptz NOT NULL,
    email_id bigint NOT NULL,
    PRIMARY KEY (target, key)
);
