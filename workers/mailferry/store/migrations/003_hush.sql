-- Until then, or until it is cleared, pollers begin no new work on the account: an acknowledger is opening a folder.
ALTER TABLE mailferry.accounts ADD hushed_until timestamptz;
