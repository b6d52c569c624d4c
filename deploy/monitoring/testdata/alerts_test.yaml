rule_files: [../alerts.yaml]
tests:
  - name: a lasting fault is an alert, and a setting or a moment without the lock is not
    interval: 1m
    input_series:
      - {series: 'nodeagent_shutdown_unprotected{node="n1", reason="NoLock"}', values: 1x20}
      - {series: 'nodeagent_shutdown_unprotected{node="n2", reason="ObserveOnly"}', values: 1x20}
      - {series: 'nodeagent_shutdown_unprotected{node="n3", reason="NoLock"}', values: 0x10 1x10}
    alert_rule_test:
      - alertname: NodeagentNodeUnprotected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, reason: NoLock}
            exp_annotations:
              summary: A power-off of n1 would lose requests (NoLock).
              description: For the cause and the fix, run kubectl nodeagent doctor n1

  - name: a silent agent is down, unless its node was leaving or the target is somebody else's
    interval: 1m
    input_series:
      - {series: 'up{job="agents", instance="a"}', values: 1x2 0x30}
      - {series: 'nodeagent_out_of_service{job="agents", instance="a", node="n1"}', values: 0x2 stale}
      - {series: 'up{job="agents", instance="b"}', values: 1x2 0x30}
      - {series: 'nodeagent_out_of_service{job="agents", instance="b", node="n2"}', values: 0 0 1 stale}
      - {series: 'up{job="other", instance="a"}', values: 0x30}
      # A short drain, between two scrapes.
      - {series: 'up{job="agents", instance="c"}', values: 1x2 0x200}
      - {series: 'nodeagent_out_of_service{job="agents", instance="c", node="n3"}', values: 0x2 stale}
      - {series: 'nodeagent_recent_drain_end_timestamp_seconds{drained_node="n3"}', values: _x3 150x60 stale}
      # A drain long before the agent fell silent.
      - {series: 'up{job="agents", instance="d"}', values: 1x100 0x100}
      - {series: 'nodeagent_out_of_service{job="agents", instance="d", node="n4"}', values: 0x100 stale}
      - {series: 'nodeagent_recent_drain_end_timestamp_seconds{drained_node="n4"}', values: _x3 150x60 stale}
    alert_rule_test:
      - {alertname: NodeagentDown, eval_time: 10m}
      - alertname: NodeagentDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: agents, instance: a, node: n1}
            exp_annotations:
              summary: The agent on n1 does not answer, and the node was not drained.
              description: To see which nodes have no agent, run kubectl nodeagent status
      - alertname: NodeagentDown
        eval_time: 180m
        exp_alerts:
          - exp_labels: {severity: warning, job: agents, instance: d, node: n4}
            exp_annotations:
              summary: The agent on n4 does not answer, and the node was not drained.
              description: To see which nodes have no agent, run kubectl nodeagent status

  - name: a drain that several agents report is one alert, which outlasts them and then ends
    interval: 1m
    input_series:
      - {series: 'nodeagent_recent_drain_end_timestamp_seconds{instance="a", drained_node="n1", trigger="spot", outcome="incomplete"}', values: _ 60x3 stale}
      - {series: 'nodeagent_recent_drain_end_timestamp_seconds{instance="b", drained_node="n1", trigger="spot", outcome="incomplete"}', values: _ 60x3 stale _x10 60x45}
      - {series: 'nodeagent_recent_drain_end_timestamp_seconds{instance="a", drained_node="n2", trigger="spot", outcome="drained"}', values: _ 60x60}
    alert_rule_test:
      - alertname: NodeagentDrainNotClean
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, drained_node: n1, trigger: spot, outcome: incomplete}
            exp_annotations:
              summary: The drain of n1 (spot) ended as incomplete.
              description: For what was cut or left, run kubectl get events -n default --field-selector involvedObject.name=n1
      - {alertname: NodeagentDrainNotClean, eval_time: 35m}

  - name: a node that vanishes in a drain is an alert, unless that drain's outcome turns up
    interval: 1m
    input_series:
      - {series: 'nodeagent_drain_start_timestamp_seconds{node="lost"}', values: 0x4 290x1 stale}
      - {series: 'nodeagent_recent_drain_end_timestamp_seconds{drained_node="lost", outcome="cancelled"}', values: _ 50x60}
      - {series: 'nodeagent_drain_start_timestamp_seconds{node="reported-late"}', values: 0x4 290x1 stale}
      - {series: 'nodeagent_recent_drain_end_timestamp_seconds{drained_node="reported-late", outcome="drained"}', values: _x28 380x35}
      - {series: 'nodeagent_drain_start_timestamp_seconds{node="slow"}', values: 0x4 290x60}
      - {series: 'nodeagent_drain_start_timestamp_seconds{node="idle"}', values: 0x4 stale}
    alert_rule_test:
      - {alertname: NodeagentDrainLost, eval_time: 27m}
      - alertname: NodeagentDrainLost
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, node: lost}
            exp_annotations:
              summary: lost went away in a drain and left no outcome.
              description: Its power was cut before the deadline, or it could not reach the API server. Requests may have failed.
      - {alertname: NodeagentDrainLost, eval_time: 70m}

  - name: a node that was drained and forgotten
    interval: 4m
    input_series:
      - {series: 'nodeagent_out_of_service{node="n1"}', values: 1x95}
      - {series: 'nodeagent_out_of_service{node="n2"}', values: 0x10 1x85}
    alert_rule_test:
      - alertname: NodeagentNodeLeftDrained
        eval_time: 365m
        exp_alerts:
          - exp_labels: {severity: info, node: n1}
            exp_annotations:
              summary: n1 has been out of service for 6 hours and is still on.
              description: To put it back, run kubectl nodeagent undo n1

  - name: the first failed webhook is an alert, and a host with no wall is not
    interval: 1m
    input_series:
      - {series: 'nodeagent_signal_failures_total{node="n1", signal="webhook"}', values: 0x2 1x60}
      - {series: 'nodeagent_signal_failures_total{node="n1", signal="terminals"}', values: 0x2 1x60}
    alert_rule_test:
      - alertname: NodeagentSignalFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, node: n1, signal: webhook}
            exp_annotations:
              summary: A drain's webhook did not get out from n1.
              description: The agent's log has the cause.
      - {alertname: NodeagentSignalFailing, eval_time: 40m}
