# Prometheus rules. Every poller and acknowledger reports the same ledger gauges, hence max and min, never sum.
groups:
  - name: mailferry
    rules:
      - alert: MailferryNotReporting
        expr: absent(mailferry_workers)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No poller or acknowledger is reporting. They are down, or cannot reach the ledger.

      - alert: MailferryPoolEmpty
        expr: max by (role) (mailferry_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No {{ $labels.role }} is running."

      - alert: MailferryReaderFailing
        # Every other state is the code of a poll's error. This also catches a reader that has never polled.
        expr: max by (reader) (mailferry_reader_state{state!~"ok|quiet|failed|paused|retrying"})
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.reader }} is not reading its mailbox. See why: mailferry status"

      - alert: MailferryPollOverdue
        expr: |
          min by (reader) (mailferry_poll_age_seconds) > 2 * max by (reader) (mailferry_poll_interval_seconds) + 600
          unless on (reader) mailferry_reader_state{state="paused"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.reader }} is late in reaching the end of its mailbox. See why: mailferry status"

      - alert: MailferryEmailStuck
        expr: max by (reader) (mailferry_oldest_open_age_seconds) > 900
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.reader }} has had an email open for over 15 minutes. See why: mailferry status"

      - alert: MailferryDeadLetters
        expr: max by (reader) (mailferry_dead_letters) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Mail has failed. See why: mailferry dead-letters list"

      - alert: MailferryFeedQuiet
        expr: max by (reader) (mailferry_reader_quiet) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.reader }} has matched no email within its expect_every. Ask the sender."
