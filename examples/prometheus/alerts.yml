# Alerts on `quorate watch`, scraped as the job "quorate". docs/monitoring.md has the metrics.
# Check a change with `promtool test rules alerts_test.yml`.
groups:
  # The cluster's gauges vanish with a dead or stale watcher, and its alerts with them. These fire in their place.
  - name: quorate-watcher
    rules:
      - alert: QuorateWatcherDown
        expr: up{job="quorate"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The watcher at {{ $labels.instance }} does not answer.
          remedy: Run `systemctl status quorate-watch` on its host.

      - alert: QuorateWatcherMissing
        expr: absent(up{job="quorate"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus scrapes no watcher.
          remedy: Add the watchers to a scrape job named "quorate".

      - alert: QuorateWatcherStalled
        expr: quorate_watch_stalled == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The loop of the watcher at {{ $labels.instance }} has stopped turning.
          remedy: Read its /healthz and its log, and restart it.

      - alert: QuorateObservationStale
        expr: quorate_observation_stale == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The watcher at {{ $labels.instance }} has no current observation.
          remedy: Read its log, and run `quorate status` for a fresh look.

      # Only the past can name a cluster whose watchers are all dead. After a day this takes the cluster for retired.
      - alert: QuorateClusterUnobserved
        expr: |
          group by (etcd_cluster) (last_over_time(quorate_observation_stale{etcd_cluster!=""}[1d]))
          unless group by (etcd_cluster) (quorate_observation_stale == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No watcher knows the state of {{ $labels.etcd_cluster }}, so no other alert on it can fire.
          remedy: Run `quorate status` for a fresh look, and bring a watcher back.

      # A hold has its own alert, and a watcher with --dry-run is not meant to act.
      - alert: QuorateNoActiveWatcher
        expr: |
          group by (etcd_cluster) (quorate_watch_role{role=~"standby|yielding"} == 1)
          unless group by (etcd_cluster) (
            quorate_watch_role{role="active"} == 1 or quorate_watchers{role="active"} > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No watcher acts on {{ $labels.etcd_cluster }}.
          remedy: See on a watcher's page whether its files are too old, or a person's command is still at work.

      - alert: QuoratePausedForLong
        expr: time() - min by (etcd_cluster, command) (quorate_hold_timestamp_seconds) > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: "`quorate {{ $labels.command }}` has held the watchers of {{ $labels.etcd_cluster }} for over 4 hours."
          remedy: See who and why on a watcher's page. `quorate resume` ends a pause, and `quorate apply` a stop.

      - alert: QuorateSourceProblem
        expr: quorate_source_problem == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The watcher at {{ $labels.instance }} cannot read its source, or refuses the newest files.
          remedy: Follow the remedy on its page. The last good files stay in force.

  # These fire once for a cluster, on the worst that any of its watchers sees.
  - name: quorate-cluster
    rules:
      - alert: QuorateClusterUnavailable
        expr: max by (etcd_cluster) (quorate_cluster_health{health="Unavailable"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No member of {{ $labels.etcd_cluster }} serves a linearizable read.
          remedy: Run `quorate status`, and follow its remedies.

      - alert: QuorateClusterDegraded
        expr: max by (etcd_cluster) (quorate_cluster_health{health="Degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.etcd_cluster }} has a quorum, and a problem that has not been mended."
          remedy: Run `quorate status`, and follow its remedies.

      # One or two members never tolerate a failure.
      - alert: QuorateNoFaultTolerance
        expr: |
          min by (etcd_cluster) (
            quorate_cluster_fault_tolerance < 1
            and quorate_cluster_declared_members >= 3
            and quorate_cluster_serving_voters > 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: One more failure costs {{ $labels.etcd_cluster }} its quorum.
          remedy: Stop any maintenance on its hosts. Run `quorate status`, and follow its remedies.

      - alert: QuorateStepsFailing
        expr: sum by (etcd_cluster, action) (increase(quorate_step_events_total{result="failed"}[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.action }} keeps failing on {{ $labels.etcd_cluster }}."
          remedy: Run `quorate history` for the cause.

      # A standby with a folder of its own has no snapshots, so this goes by the best that any watcher sees.
      - alert: QuorateSnapshotOverdue
        expr: min by (etcd_cluster) (quorate_snapshot_overdue) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.etcd_cluster }} has no snapshot from the last two periods of backup.every."
          remedy: Run `quorate snapshot`, which takes one or says why it cannot.

      - alert: QuorateEtcdAlarm
        expr: max by (etcd_cluster) (quorate_problems{code="alarm"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.etcd_cluster }} has a NOSPACE or CORRUPT alarm, and refuses writes."
          remedy: Run `quorate status`, and follow its remedy. No restart clears an alarm.

      - alert: QuorateFencedWrites
        expr: max by (etcd_cluster) (quorate_warnings{code="fenced-writes"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "A fenced member of {{ $labels.etcd_cluster }} holds writes that the recovery did not keep."
          remedy: Run `quorate status`, which says how many there are and where the data is.

      - alert: QuorateRemediationStopped
        expr: max by (etcd_cluster, code) (quorate_problems{code=~"remediation-failed|remediation-orphaned|remediation-budget"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Unhealthy machines of {{ $labels.etcd_cluster }} need a person: {{ $labels.code }}."
          remedy: Run `quorate status`, and follow its remedy.

      - alert: QuorateSubnetsMissing
        expr: max by (etcd_cluster) (quorate_subnets_wanted - quorate_subnets_present) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nodes of {{ $labels.etcd_cluster }} have no subnet.
          remedy: Run `quorate status`, and follow its remedies.

      - alert: QuorateSubnetsNearlyUsedUp
        expr: max by (etcd_cluster) (quorate_subnets_used / quorate_subnets_capacity) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the subnets of {{ $labels.etcd_cluster }} are in use."
          remedy: Retire or prune departed nodes, or add a range to the network.

      - alert: QuorateChangeLogStalled
        expr: max by (etcd_cluster, store) (quorate_change_log_stalled) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The change log of {{ $labels.etcd_cluster }} in {{ $labels.store }} lacks the latest writes."
          remedy: Read the watcher's status or log for the cause. Run `quorate snapshot` to save the data meanwhile.

      - alert: QuorateBackupStoreUnreachable
        expr: min by (etcd_cluster, store) (quorate_backup_store_reachable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backups of {{ $labels.etcd_cluster }} do not reach {{ $labels.store }}."
          remedy: Read the watcher's status or log for the cause. Check the store, its credentials and its free space.

      - alert: QuorateBackupDrillFailed
        expr: max by (etcd_cluster, store) (quorate_backup_drill_failed) > 0
        labels: {severity: critical}
        annotations:
          summary: "The backups of {{ $labels.etcd_cluster }} in {{ $labels.store }} could not be restored on trial."
          remedy: Run `quorate status`, follow its remedy, and then run `quorate backup verify`.
