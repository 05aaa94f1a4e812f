# These alerts use the metrics of `quorate watch`, scraped as the job "quorate". docs/reference/status-server.md has the metrics.
# Check a change with `promtool test rules alerts_test.yml`.
# The annotation `runbook` names a page in Quorate's repository. The Debian package has those pages under /usr/share/doc/quorate.
groups:
  # If a watcher is dead or stale, the cluster's gauges vanish and the cluster's alerts cannot fire. This group fires instead.
  - name: quorate-watcher
    rules:
      - alert: QuorateWatcherDown
        expr: up{job="quorate"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/watcher-idle.md
          summary: The watcher at {{ $labels.instance }} does not answer.
          remedy: Run `systemctl status quorate-watch` on its host.

      - alert: QuorateWatcherMissing
        expr: absent(up{job="quorate"})
        for: 5m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/monitoring.md
          summary: Prometheus scrapes no watcher.
          remedy: Add the watchers to a scrape job named "quorate".

      - alert: QuorateWatcherStalled
        expr: quorate_watch_stalled == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/watcher-idle.md
          summary: The loop of the watcher at {{ $labels.instance }} has stopped turning.
          remedy: Read its /healthz and its log, and restart it.

      - alert: QuorateObservationStale
        expr: quorate_observation_stale == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/watcher-idle.md
          summary: The watcher at {{ $labels.instance }} has no current observation.
          remedy: Read its log, and run `quorate status` for a fresh look.

      # If all of a cluster's watchers are dead, only old samples name the cluster. After a day, this rule assumes that the cluster was retired.
      - alert: QuorateClusterUnobserved
        expr: |
          group by (etcd_cluster) (last_over_time(quorate_observation_stale{etcd_cluster!=""}[1d]))
          unless group by (etcd_cluster) (quorate_observation_stale == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          runbook: docs/runbooks/watcher-idle.md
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
          runbook: docs/runbooks/watcher-idle.md
          summary: No watcher acts on {{ $labels.etcd_cluster }}.
          remedy: See on a watcher's page whether its files are too old, or a person's command is still at work.

      - alert: QuoratePausedForLong
        expr: time() - min by (etcd_cluster, command) (quorate_hold_timestamp_seconds) > 4 * 3600
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/watcher-idle.md
          summary: "`quorate {{ $labels.command }}` has held the watchers of {{ $labels.etcd_cluster }} for over 4 hours."
          remedy: See who and why on a watcher's page. `quorate resume` ends a pause, and `quorate apply` a stop.

      - alert: QuorateSourceProblem
        expr: quorate_source_problem == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/watcher-idle.md
          summary: The watcher at {{ $labels.instance }} cannot read its source, or refuses the newest files.
          remedy: Follow the remedy on its page. The last good files stay in force.

  # The watcher compares the figures with the limits in its files, under `warnings`. So these rules have no thresholds of their own.
  - name: quorate-early-warnings
    rules:
      - alert: QuorateDatabaseFilling
        expr: max by (etcd_cluster, node, code) (quorate_member_warning{code=~"quota-near|quota-growth"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/writes-refused.md
          summary: "The database of {{ $labels.node }} of {{ $labels.etcd_cluster }} is near its quota, or will soon reach it: {{ $labels.code }}."
          remedy: Run `quorate status --deep`, which lists what fills it. At the quota, etcd refuses all writes.

      - alert: QuorateHistoryUncompacted
        expr: max by (etcd_cluster) (quorate_warnings{code="history-uncompacted"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/upkeep.md
          summary: "Nobody compacts the history of {{ $labels.etcd_cluster }}."
          remedy: Set auto-compaction-retention in etcd.settings.

      - alert: QuorateVolumeFilling
        expr: max by (etcd_cluster, node, code) (quorate_member_warning{code=~"volume-low-space|volume-low-inodes"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/warnings.md
          summary: "A volume of {{ $labels.node }} of {{ $labels.etcd_cluster }} is running out of space or inodes: {{ $labels.code }}."
          remedy: Make room on the volume that `quorate status` names. etcd ends when it cannot write.

      - alert: QuorateMemberSlow
        expr: max by (etcd_cluster, node, code) (quorate_member_warning{code=~"slow-fsync|slow-commit|slow-link|member-lagging"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/writes-slow.md
          summary: "{{ $labels.node }} of {{ $labels.etcd_cluster }} is slow: {{ $labels.code }}."
          remedy: Run `quorate status --deep`, which names the slow disk or link.

      - alert: QuorateElectionsFrequent
        expr: max by (etcd_cluster) (quorate_warnings{code="elections-frequent"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/writes-slow.md
          summary: "{{ $labels.etcd_cluster }} keeps electing leaders."
          remedy: Run `quorate status --deep`, which names a slow disk or link.

      - alert: QuorateClockSkew
        expr: max by (etcd_cluster, node, code) (quorate_member_warning{code="clock-skew"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/warnings.md
          summary: "The clock of {{ $labels.node }} of {{ $labels.etcd_cluster }} differs from those of its peers."
          remedy: Have all members follow the same time servers.

      - alert: QuorateDataDiverged
        expr: max by (etcd_cluster) (quorate_warnings{code="data-diverged"}) > 0
        labels: {severity: critical}
        annotations:
          runbook: docs/runbooks/data-differs.md
          summary: "The members of {{ $labels.etcd_cluster }} hold different data."
          remedy: Run `quorate status --deep`, and follow its remedy.

      # The member may serve between two crashes, and the problem is then a warning.
      - alert: QuorateCrashLoop
        expr: |
          max by (etcd_cluster) (
            max_over_time(quorate_problems{code="crash-loop"}[5m]) or max_over_time(quorate_warnings{code="crash-loop"}[5m])
          ) > 0
        labels: {severity: critical}
        annotations:
          runbook: docs/runbooks/member-down.md
          summary: "A member of {{ $labels.etcd_cluster }} is in a crash loop."
          remedy: Run `quorate status`, which quotes etcd's fatal line.

      - alert: QuorateClusterFragile
        expr: max by (etcd_cluster, code) (quorate_warnings{code=~"version-buggy|versions-differ|even-members|zone-majority"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/warnings.md
          summary: "The versions or the layout of {{ $labels.etcd_cluster }} put it at risk: {{ $labels.code }}."
          remedy: Run `quorate status`, which gives the figure, the limit and the remedy.

  # These alerts fire once for each cluster, and use the worst value that any of its watchers reports.
  - name: quorate-cluster
    rules:
      - alert: QuorateClusterUnavailable
        expr: max by (etcd_cluster) (quorate_cluster_health{health="Unavailable"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          runbook: docs/runbooks/quorum-lost.md
          summary: No member of {{ $labels.etcd_cluster }} serves a linearizable read.
          remedy: Run `quorate status`, and follow its remedies.

      - alert: QuorateClusterDegraded
        expr: max by (etcd_cluster) (quorate_cluster_health{health="Degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/start-here.md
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
          runbook: docs/runbooks/member-down.md
          summary: One more failure costs {{ $labels.etcd_cluster }} its quorum.
          remedy: Stop any maintenance on its hosts. Run `quorate status`, and follow its remedies.

      - alert: QuorateStepsFailing
        expr: sum by (etcd_cluster, action) (increase(quorate_step_events_total{result="failed"}[30m])) >= 3
        labels: {severity: warning}
        annotations:
          runbook: docs/runbooks/apply-blocked.md
          summary: "{{ $labels.action }} keeps failing on {{ $labels.etcd_cluster }}."
          remedy: Run `quorate history` for the cause.

      # A standby with its own backup folder has no snapshots, so this rule uses the best value that any watcher reports.
      - alert: QuorateSnapshotOverdue
        expr: min by (etcd_cluster) (quorate_snapshot_overdue) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/backups.md
          summary: "{{ $labels.etcd_cluster }} has no snapshot from the last two periods of backup.every."
          remedy: Run `quorate snapshot`, which takes one or says why it cannot.

      - alert: QuorateEtcdAlarm
        expr: max by (etcd_cluster) (quorate_problems{code="alarm"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          runbook: docs/runbooks/start-here.md
          summary: "{{ $labels.etcd_cluster }} has a NOSPACE or CORRUPT alarm, and refuses writes."
          remedy: Run `quorate status`, and follow its remedy. No restart clears an alarm.

      - alert: QuorateFencedWrites
        expr: max by (etcd_cluster) (quorate_warnings{code="fenced-writes"}) > 0
        labels: {severity: warning}
        annotations:
          runbook: docs/reference/recovery.md
          summary: "A fenced member of {{ $labels.etcd_cluster }} holds writes that the recovery did not keep."
          remedy: Run `quorate status`, which says how many there are and where the data is.

      - alert: QuorateRemediationStopped
        expr: max by (etcd_cluster, code) (quorate_problems{code=~"remediation-failed|remediation-orphaned|remediation-budget"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/remediation.md
          summary: "Unhealthy machines of {{ $labels.etcd_cluster }} need a person: {{ $labels.code }}."
          remedy: Run `quorate status`, and follow its remedy.

      - alert: QuorateSubnetsMissing
        expr: max by (etcd_cluster) (quorate_subnets_wanted - quorate_subnets_present) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/subnets.md
          summary: Nodes of {{ $labels.etcd_cluster }} have no subnet.
          remedy: Run `quorate status`, and follow its remedies.

      - alert: QuorateSubnetsNearlyUsedUp
        expr: max by (etcd_cluster) (quorate_subnets_used / quorate_subnets_capacity) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/subnets.md
          summary: "{{ $value | humanizePercentage }} of the subnets of {{ $labels.etcd_cluster }} are in use."
          remedy: Retire or prune departed nodes, or add a range to the network.

      - alert: QuorateChangeLogStalled
        expr: max by (etcd_cluster, store) (quorate_change_log_stalled) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/backups.md
          summary: "The change log of {{ $labels.etcd_cluster }} in {{ $labels.store }} lacks the latest writes."
          remedy: Read the watcher's status or log for the cause. Run `quorate snapshot` to save the data meanwhile.

      - alert: QuorateBackupStoreUnreachable
        expr: min by (etcd_cluster, store) (quorate_backup_store_reachable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          runbook: docs/guides/backups.md
          summary: "The backups of {{ $labels.etcd_cluster }} do not reach {{ $labels.store }}."
          remedy: Read the watcher's status or log for the cause. Check the store, its credentials and its free space.

      - alert: QuorateBackupDrillFailed
        expr: max by (etcd_cluster, store) (quorate_backup_drill_failed) > 0
        labels: {severity: critical}
        annotations:
          runbook: docs/guides/backups.md
          summary: "The backups of {{ $labels.etcd_cluster }} in {{ $labels.store }} could not be restored on trial."
          remedy: Run `quorate status`, follow its remedy, and then run `quorate backup verify`.
