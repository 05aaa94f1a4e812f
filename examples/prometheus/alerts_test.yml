# Run with `promtool test rules alerts_test.yml`. Each case lists every alert that fires, so a false alarm fails the case too.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a watcher dies, and then the other goes stale
    interval: 1m
    input_series:
      - {series: 'up{job="quorate", instance="a"}', values: 0x30}
      - {series: 'up{job="quorate", instance="b"}', values: 1x30}
      - {series: 'quorate_observation_stale{etcd_cluster="prod", instance="b"}', values: 0x9 1x20}
      - {series: 'quorate_watch_stalled{etcd_cluster="prod", instance="b"}', values: 0x9 1x20}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="QuorateWatcherDown"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuorateWatcherDown"}', value: 1}
          - {labels: '{alertname="QuorateWatcherStalled"}', value: 1}
          - {labels: '{alertname="QuorateObservationStale"}', value: 1}
          - {labels: '{alertname="QuorateClusterUnobserved"}', value: 1}

  - name: early warnings fire once for a member, and only if they last
    interval: 1m
    input_series:
      - {series: 'up{job="quorate", instance="a"}', values: 1x120}
      - {series: 'quorate_member_warning{etcd_cluster="prod", instance="a", node="cp1", code="quota-near"}', values: 1x70 stale}
      - {series: 'quorate_member_warning{etcd_cluster="prod", instance="b", node="cp1", code="quota-near"}', values: 1x70 stale}
      - {series: 'quorate_member_warning{etcd_cluster="prod", instance="a", node="cp2", code="volume-low-inodes"}', values: 1x70 stale}
      - {series: 'quorate_member_warning{etcd_cluster="prod", instance="a", node="cp1", code="slow-fsync"}', values: 1x70 stale}
      - {series: 'quorate_member_warning{etcd_cluster="prod", instance="a", node="cp2", code="slow-link"}', values: 1x6 stale}
      - {series: 'quorate_member_warning{etcd_cluster="prod", instance="a", node="cp3", code="clock-skew"}', values: 1x70 stale}
      - {series: 'quorate_member_warning{etcd_cluster="prod", instance="a", node="cp3", code="certificate-expiring"}', values: 1x70 stale}
      - {series: 'quorate_warnings{etcd_cluster="prod", instance="a", code="history-uncompacted"}', values: 1x70 stale}
      - {series: 'quorate_warnings{etcd_cluster="prod", instance="a", code="elections-frequent"}', values: 1x70 stale}
      - {series: 'quorate_warnings{etcd_cluster="prod", instance="a", code="data-diverged"}', values: 1x70 stale}
      - {series: 'quorate_warnings{etcd_cluster="prod", instance="a", code="zone-majority"}', values: 1x70 stale}
      - {series: 'quorate_warnings{etcd_cluster="prod", instance="a", code="versions-differ"}', values: 1x20 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="QuorateDataDiverged"}', value: 1}
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="QuorateDatabaseFilling"}', value: 1}
          - {labels: '{alertname="QuorateVolumeFilling"}', value: 1}
          - {labels: '{alertname="QuorateMemberSlow"}', value: 1}
          - {labels: '{alertname="QuorateClockSkew"}', value: 1}
          - {labels: '{alertname="QuorateHistoryUncompacted"}', value: 1}
          - {labels: '{alertname="QuorateElectionsFrequent"}', value: 1}
          - {labels: '{alertname="QuorateDataDiverged"}', value: 1}
          - {labels: '{alertname="QuorateClusterFragile"}', value: 1}
      - {expr: *firing, eval_time: 75m, exp_samples: []}

  - name: a crash loop keeps firing while its member serves for moments
    interval: 1m
    input_series:
      - {series: 'up{job="quorate", instance="a"}', values: 1x30}
      - {series: 'quorate_problems{etcd_cluster="prod", instance="a", code="crash-loop"}', values: 1 1 stale _ _ 1 stale}
      - {series: 'quorate_warnings{etcd_cluster="prod", instance="a", code="crash-loop"}', values: _ _ 1 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="QuorateCrashLoop"}', value: 1}
      - {expr: *firing, eval_time: 15m, exp_samples: []}

  - name: the only watcher is dropped from the scrape job
    interval: 1m
    input_series:
      - {series: 'up{job="quorate", instance="a"}', values: 1x4 stale}
      - {series: 'quorate_observation_stale{etcd_cluster="prod", instance="a"}', values: 0x4 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="QuorateWatcherMissing"}', value: 1}
          - {labels: '{alertname="QuorateClusterUnobserved"}', value: 1}

  - name: only a cluster whose watchers all stand by lacks an active one
    interval: 1m
    input_series:
      - &up {series: 'up{job="quorate", instance="a"}', values: 1x300}
      - {series: 'quorate_watch_role{etcd_cluster="idle", instance="a", role="standby"}', values: 1x30}
      - {series: 'quorate_watch_role{etcd_cluster="idle", instance="a", role="active"}', values: 0x30}
      - {series: 'quorate_watchers{etcd_cluster="idle", instance="a", role="active"}', values: 0x30}
      - {series: 'quorate_watch_role{etcd_cluster="pair", instance="b", role="standby"}', values: 1x30}
      - {series: 'quorate_watch_role{etcd_cluster="pair", instance="c", role="active"}', values: 1x30}
      - {series: 'quorate_watch_role{etcd_cluster="half-scraped", instance="d", role="standby"}', values: 1x30}
      - {series: 'quorate_watchers{etcd_cluster="half-scraped", instance="d", role="active"}', values: 1x30}
      - {series: 'quorate_watch_role{etcd_cluster="trial", instance="e", role="dry-run"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: &named 'count by (alertname, etcd_cluster) (ALERTS{alertstate="firing"})'
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuorateNoActiveWatcher", etcd_cluster="idle"}', value: 1}

  - name: a pause is forgotten, and so is a bad commit
    interval: 1m
    input_series:
      - *up
      - {series: 'quorate_hold_timestamp_seconds{etcd_cluster="prod", instance="a", command="pause"}', values: 60x300}
      - {series: 'quorate_source_problem{etcd_cluster="prod", instance="a"}', values: 1x5 0x200 1x90}
    promql_expr_test:
      - {expr: *firing, eval_time: 3h, exp_samples: []}
      - expr: *firing
        eval_time: 4h2m
        exp_samples:
          - {labels: '{alertname="QuoratePausedForLong"}', value: 1}
          - {labels: '{alertname="QuorateSourceProblem"}', value: 1}

  - name: a member is lost, and then the quorum, while a cluster of one is well
    interval: 1m
    input_series:
      - *up
      - {series: 'quorate_cluster_health{etcd_cluster="prod", instance="a", health="Degraded"}', values: 1x19 0x10}
      - {series: 'quorate_cluster_health{etcd_cluster="prod", instance="b", health="Degraded"}', values: 1x19 0x10}
      - {series: 'quorate_cluster_health{etcd_cluster="prod", instance="a", health="Unavailable"}', values: 0x19 1x10}
      - {series: 'quorate_cluster_fault_tolerance{etcd_cluster="prod", instance="a"}', values: 0x30}
      - {series: 'quorate_cluster_declared_members{etcd_cluster="prod", instance="a"}', values: 3x30}
      - {series: 'quorate_cluster_serving_voters{etcd_cluster="prod", instance="a"}', values: 2x19 0x10}
      - {series: 'quorate_cluster_fault_tolerance{etcd_cluster="one", instance="c"}', values: 0x30}
      - {series: 'quorate_cluster_declared_members{etcd_cluster="one", instance="c"}', values: 1x30}
      - {series: 'quorate_cluster_serving_voters{etcd_cluster="one", instance="c"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *named
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="QuorateClusterDegraded", etcd_cluster="prod"}', value: 1}
          - {labels: '{alertname="QuorateNoFaultTolerance", etcd_cluster="prod"}', value: 1}
      - expr: *named
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="QuorateClusterUnavailable", etcd_cluster="prod"}', value: 1}

  - name: snapshots stop, beside a standby that never had any, and the database fills
    interval: 1m
    input_series:
      - *up
      - {series: 'quorate_snapshot_overdue{etcd_cluster="prod", instance="a"}', values: 0x19 1x20}
      - {series: 'quorate_snapshot_overdue{etcd_cluster="prod", instance="b"}', values: 1x40}
      - {series: 'quorate_problems{etcd_cluster="prod", instance="a", code="alarm"}', values: _x25 1x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="QuorateSnapshotOverdue"}', value: 1}
          - {labels: '{alertname="QuorateEtcdAlarm"}', value: 1}

  - name: a fenced member took writes, until a person accepts that
    interval: 1m
    input_series:
      - *up
      - {series: 'quorate_warnings{etcd_cluster="prod", instance="a", code="fenced-writes"}', values: 1x4 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="QuorateFencedWrites"}', value: 1}
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: a remediation waits out its cooldown, and then fails
    interval: 1m
    input_series:
      - *up
      - {series: 'quorate_problems{etcd_cluster="prod", instance="a", code="remediation-held"}', values: 1x19 stale}
      - {series: 'quorate_problems{etcd_cluster="prod", instance="a", code="remediation-failed"}', values: _x20 1x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="QuorateRemediationStopped"}', value: 1}

  - name: subnets run out
    interval: 1m
    input_series:
      - *up
      - {series: 'quorate_subnets_capacity{etcd_cluster="prod", instance="a"}', values: 100x60}
      - {series: 'quorate_subnets_used{etcd_cluster="prod", instance="a"}', values: 89x19 95x40}
      - {series: 'quorate_subnets_wanted{etcd_cluster="prod", instance="a"}', values: 89x19 96x40}
      - {series: 'quorate_subnets_present{etcd_cluster="prod", instance="a"}', values: 89x19 95x40}
      - {series: 'quorate_step_events_total{etcd_cluster="prod", instance="a", action="subnet.allocate", result="failed"}', values: 0x9 1x9 2+1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="QuorateSubnetsMissing"}', value: 1}
          - {labels: '{alertname="QuorateSubnetsNearlyUsedUp"}', value: 1}
          - {labels: '{alertname="QuorateStepsFailing"}', value: 1}
    alert_rule_test:
      - alertname: QuorateSubnetsNearlyUsedUp
        eval_time: 35m
        exp_alerts:
          - exp_labels: {etcd_cluster: prod, severity: warning}
            exp_annotations:
              runbook: docs/guides/subnets.md
              summary: 95% of the subnets of prod are in use.
              remedy: Retire or prune departed nodes, or add a range to the network.

  - name: the bucket goes down, and a drill fails
    interval: 1m
    input_series:
      - *up
      - {series: 'quorate_backup_store_reachable{etcd_cluster="prod", instance="a", store="s3://backups"}', values: 1x9 0 1x9 0x20}
      - {series: 'quorate_change_log_stalled{etcd_cluster="prod", instance="a", store="s3://backups"}', values: 0x9 1 0x9 1x20}
      - {series: 'quorate_backup_drill_failed{etcd_cluster="prod", instance="a", store="s3://backups"}', values: 0x25 1x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="QuorateBackupStoreUnreachable"}', value: 1}
          - {labels: '{alertname="QuorateChangeLogStalled"}', value: 1}
          - {labels: '{alertname="QuorateBackupDrillFailed"}', value: 1}
