-- Until then, or until it is cleared, pollers send the account's server nothing: an acknowledger is opening a folder.
ALTER TABLE mailferry.accounts ADD hushed_until timestamptz;
