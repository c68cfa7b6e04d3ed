# Alert rules for Prometheus: name this file under `rule_files`.
groups:
  - name: ratelimit
    rules:
      - alert: RatelimitDown
        # Whatever the job is called: a target that has had these metrics.
        expr: up == 0 and on (job, instance) last_over_time(ratelimit_build_info[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The ratelimit daemon on {{ $labels.instance }} does not answer.
          description: After a crash the filter goes on enforcing, after a stop it does not. `ratelimit status` tells which.

      - alert: RatelimitNotAttached
        expr: ratelimit_attached == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} is not protected."
          description: "`ratelimit status` tells why, and `ratelimit doctor` what to change."

      - alert: RatelimitNotEnforcing
        expr: ratelimit_dry_run == 1 or ratelimit_restricting == 0
        for: 1d
        labels:
          severity: info
        annotations:
          summary: ratelimit on {{ $labels.instance }} has not been enforcing anything for a day.
          description: It is in a dry run, or has no limit, drop rule or deny entry.

      - alert: RatelimitWarnings
        expr: ratelimit_warnings > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: ratelimit on {{ $labels.instance }} is not enforcing all that it was told to.
          description: A list is stale or a stored change is not in force. `ratelimit status` names it.

      - alert: RatelimitFlood
        expr: ratelimit_flood == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Rule {{ $labels.rule }} on {{ $labels.instance }} is flooded with new sources.
          description: Known sources are served. New ones may have to try twice.

      - alert: RatelimitTotalReached
        expr: sum without (interface) (rate(ratelimit_packets_total{verdict="dropped", reason="total"}[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Rule {{ $labels.rule }} on {{ $labels.instance }} is at its total.
          description: Sources within their own limit lose packets. If this is no attack, raise `total`.

      - alert: RatelimitDroppingMost
        expr: |
          sum by (job, instance) (rate(ratelimit_packets_total{verdict="dropped"}[5m]))
            > sum by (job, instance) (rate(ratelimit_packets_total{verdict="passed"}[5m])) + 100
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} drops {{ $value | humanize }} packets a second, more than it passes."
          description: An attack, or a limit that is too low. `ratelimit top` shows who is dropped.
