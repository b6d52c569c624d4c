{{- if .Values.kubelet.gate }}
{{- if not (include "nodeagent.hookPort" .) }}
{{- fail "kubelet.gate needs the preStop hook: turn config.preStop.enabled on and config.observeOnly off" }}
{{- end }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: nodeagent-gate
value: -1000
preemptionPolicy: Never
description: Puts the gate in the first band of kubelet's graceful shutdown.
---
# kubelet stops no pod of a later band until this pod's hook has returned, which is at the end of the drain.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodeagent-gate
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: nodeagent-gate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeagent-gate
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodeagent-gate
    spec:
      priorityClassName: nodeagent-gate
      automountServiceAccountToken: false
      {{- include "nodeagent.placement" . | nindent 6 }}
      # After 300 s on a node that is not Ready, Kubernetes deletes the pods anyway.
      terminationGracePeriodSeconds: 300
      containers:
        - name: gate
          image: {{ include "nodeagent.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [gate]
          env:
            - {name: GOMAXPROCS, value: "1"}
          lifecycle:
            preStop:
              httpGet: {port: {{ include "nodeagent.hookPort" . }}, path: /drain}
          securityContext: {runAsUser: 65534, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources:
            {{- toYaml .Values.resources.keeper | nindent 12 }}
{{- end }}
