# Prometheus alerting rules for nodeagent. They need no particular job name or target label.
groups:
  - name: nodeagent
    rules:
      - alert: NodeagentNodeUnprotected
        # The other reasons are choices made in the settings.
        expr: max by (node, reason) (nodeagent_shutdown_unprotected{reason!~"ObserveOnly|TriggerOff|ControlPlane"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A power-off of {{ $labels.node }} would lose requests ({{ $labels.reason }}).
          description: For the cause and the fix, run kubectl nodeagent doctor {{ $labels.node }}

      - alert: NodeagentDown
        # A node that has left the cluster is no target. One that is off after a drain may still be.
        expr: |
          (max by (job, instance, node) (last_over_time(nodeagent_out_of_service[3h])) == 0 and on (job, instance) up == 0)
          unless on (node) (
            max by (node) (label_replace(last_over_time(nodeagent_recent_drain_end_timestamp_seconds[4h]), "node", "$1", "drained_node", "(.+)"))
            >= max by (node) (max_over_time(timestamp(nodeagent_out_of_service)[3h:1m])) - 60
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} does not answer, and the node was not drained.
          description: To see which nodes have no agent, run kubectl nodeagent status

      - alert: NodeagentDrainNotClean
        expr: time() - max by (drained_node, trigger, outcome) (last_over_time(nodeagent_recent_drain_end_timestamp_seconds{outcome=~"incomplete|failed"}[15m])) < 30 * 60
        labels: {severity: warning}
        annotations:
          summary: The drain of {{ $labels.drained_node }} ({{ $labels.trigger }}) ended as {{ $labels.outcome }}.
          description: For what was cut or left, run kubectl get events -n default --field-selector involvedObject.name={{ $labels.drained_node }}

      - alert: NodeagentDrainLost
        # Last seen draining, silent since, and no outcome later than that drain's start.
        expr: |
          (max by (node) (last_over_time(nodeagent_drain_start_timestamp_seconds[1h])) > 0 unless on (node) nodeagent_drain_start_timestamp_seconds)
          unless on (node) (
            max by (node) (label_replace(last_over_time(nodeagent_recent_drain_end_timestamp_seconds[2h]), "node", "$1", "drained_node", "(.+)"))
            >= max by (node) (last_over_time(nodeagent_drain_start_timestamp_seconds[1h]))
          )
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} went away in a drain and left no outcome."
          description: Its power was cut before the deadline, or it could not reach the API server. Requests may have failed.

      - alert: NodeagentNodeLeftDrained
        expr: max by (node) (nodeagent_out_of_service) == 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} has been out of service for 6 hours and is still on."
          description: To put it back, run kubectl nodeagent undo {{ $labels.node }}

      - alert: NodeagentSignalFailing
        expr: max by (node, signal) (increase(nodeagent_signal_failures_total{signal!="terminals"}[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: A drain's {{ $labels.signal }} did not get out from {{ $labels.node }}.
          description: The agent's log has the cause.
