"""The reader options that `mailferry settings` may change on running workers."""

TEXT_SETTINGS = (
    "folder",
    "from",
    "subject",
    "attachment",
    "search",
    "on_success.move_to",
    "on_failure.move_to",
    "success_path",
)

SETTABLE = (
    "window_open",
    "poll_interval",
    "batch_size",
    *TEXT_SETTINGS[:5],
    "since",
    "since_days",
    "only_unread",
    "server_search",
    "on_success",
    "on_success.mark_read",
    "on_success.move_to",
    "on_success.delete",
    "on_failure",
    "on_failure.move_to",
    "create_folders",
    "success_path",
    "max_open_emails",
    "max_open_bytes",
    "expect_every",
    "keep_originals",
    "preview_window",
)
