# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a sound installation, with a slow and a paused reader, raises nothing
    interval: 1m
    input_series:
      - { series: 'mailferry_workers{role="parser"}', values: 1x9 0 0 1x20 }
      - { series: 'mailferry_reader_state{reader="daily", state="ok"}', values: 1x30 }
      - { series: 'mailferry_poll_age_seconds{reader="daily"}', values: 80000+60x30 }
      - { series: 'mailferry_poll_interval_seconds{reader="daily"}', values: 86400x30 }
      - { series: 'mailferry_oldest_open_age_seconds{reader="daily"}', values: 20x30 }
      - { series: 'mailferry_dead_letters{reader="daily"}', values: 0x30 }
      - { series: 'mailferry_reader_quiet{reader="daily"}', values: 0x30 }
      - { series: 'mailferry_reader_state{reader="paused", state="paused"}', values: 1x30 }
      - { series: 'mailferry_poll_age_seconds{reader="paused"}', values: 9000+60x30 }
      - { series: 'mailferry_poll_interval_seconds{reader="paused"}', values: 60x30 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: [] }

  - name: silence is noticed
    interval: 1m
    input_series:
      - { series: 'mailferry_workers{role="poller"}', values: 1 1 stale }
    alert_rule_test:
      - { alertname: MailferryNotReporting, eval_time: 4m, exp_alerts: [] }
      - alertname: MailferryNotReporting
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No poller or acknowledger is reporting. They are down, or cannot reach the ledger.

  - name: each fault raises one alert, however many workers report it
    interval: 1m
    input_series:
      - { series: 'mailferry_workers{role="writer", instance="a"}', values: 0x30 }
      - { series: 'mailferry_workers{role="writer", instance="b"}', values: 0x30 }
      - { series: 'mailferry_workers{role="parser", instance="a"}', values: 2x30 }
      - { series: 'mailferry_reader_state{reader="orders", state="outage"}', values: 1x5 stale }
      - { series: 'mailferry_reader_state{reader="orders", state="misconfigured"}', values: _x6 1x24 }
      - { series: 'mailferry_poll_age_seconds{reader="orders"}', values: 0+60x30 }
      - { series: 'mailferry_poll_interval_seconds{reader="orders"}', values: 60x30 }
      - { series: 'mailferry_oldest_open_age_seconds{reader="orders"}', values: 0+60x30 }
      - { series: 'mailferry_dead_letters{reader="orders", instance="a"}', values: 1x30 }
      - { series: 'mailferry_dead_letters{reader="orders", instance="b"}', values: 1x30 }
      - { series: 'mailferry_reader_quiet{reader="orders"}', values: 0x9 1x20 }
    alert_rule_test:
      - alertname: MailferryPoolEmpty
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, role: writer }
            exp_annotations: { summary: No writer is running. }
      - alertname: MailferryReaderFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, reader: orders }
            exp_annotations: { summary: "orders is not reading its mailbox. See why: mailferry status" }
      - { alertname: MailferryPollOverdue, eval_time: 15m, exp_alerts: [] }
      - alertname: MailferryPollOverdue
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, reader: orders }
            exp_annotations: { summary: "orders is late in reaching the end of its mailbox. See why: mailferry status" }
      - { alertname: MailferryEmailStuck, eval_time: 19m, exp_alerts: [] }
      - alertname: MailferryEmailStuck
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: critical, reader: orders }
            exp_annotations: { summary: "orders has had an email open for over 15 minutes. See why: mailferry status" }
      - alertname: MailferryDeadLetters
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, reader: orders }
            exp_annotations: { summary: "Mail has failed. See why: mailferry dead-letters list" }
      - alertname: MailferryFeedQuiet
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, reader: orders }
            exp_annotations: { summary: orders has matched no email within its expect_every. Ask the sender. }
