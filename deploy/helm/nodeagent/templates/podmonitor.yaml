{{- if .Values.podMonitor.enabled }}
{{- $listen := (include "nodeagent.config" . | fromYaml).metrics.listen }}
{{- if regexMatch `^(127\.|localhost:|\[::1\])` $listen }}
{{- fail "podMonitor cannot reach a loopback address: set config.metrics.listen to :PORT" }}
{{- end }}
{{- $port := splitList ":" $listen | last }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nodeagent
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (dict "app.kubernetes.io/name" "nodeagent") .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeagent
  podMetricsEndpoints:
    - interval: {{ .Values.podMonitor.interval }}
      # The pod declares no port: on the host's network, that would keep an update's second pod off the node.
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: agent}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "$1:{{ $port }}"}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[$1]:{{ $port }}"}
{{- end }}
