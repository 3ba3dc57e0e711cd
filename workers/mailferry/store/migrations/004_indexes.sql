-- An email's row is written twice, and each time gets an entry in these. Room for the second spares splitting the page.
ALTER INDEX mailferry.emails_pkey SET (fillfactor = 45, deduplicate_items = off);
ALTER INDEX mailferry.emails_by_uid SET (fillfactor = 45, deduplicate_items = off);
ALTER INDEX mailferry.emails_by_content SET (deduplicate_items = off);
